"""Works out where each input of each network comes from: the policy file's observation, or an earlier network."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from rtcontrol.errors import InputError
from rtcontrol.policy.contract import Contract, Term
from rtcontrol_tools.export.sources.net import Net

ACTOR = "actor"  # The name of the last network, which gives the action.


class Value(NamedTuple):
    """One input of a network."""

    term: int  # Its index in `Wiring.whole.terms`.
    lag: int  # How many steps old it is.
    element: int  # Its index among the term's values.
    column: int | None  # Its index in the policy file's observation, or None if an earlier network gives it.


@dataclass(frozen=True)
class Wiring:
    """How the observation and the networks of one policy are connected."""

    whole: Contract  # The spec's contract. In it, a network's output is an `input` term with the network's name.
    contract: Contract  # The policy file's contract, which lacks those terms: the graph computes them itself.
    inputs: dict[str, list[Value]]  # Each network's inputs. The networks are in the order that they run.

    def label(self, value: Value) -> str:
        """Return a name for one input, for messages, such as "joint_position of knee at lag 2"."""
        term = self.whole.terms[value.term]
        name = self.whole.names(term)[value.element]
        if "[" not in name or term.source == "last_action":  # A name such as gyro[0] already says its source.
            name = f"{term.source} of {name}"
        return name + (f" at lag {value.lag}" if value.lag else "")

    def widths(self, network: str) -> str:
        """Return a network's number of inputs as a sum over its terms, such as "gyro 3 + command 3 x 5 = 18"."""
        values = self.inputs[network]
        parts = []
        for index, count in Counter(value.term for value in values).items():
            term = self.whole.terms[index]
            width = len(self.whole.names(term))
            parts.append(f"{term.name or term.source} {width}" + (f" x {count // width}" if count > width else ""))
        return f"{' + '.join(parts) or 'no terms'} = {len(values)}"


def wire(whole: Contract, networks: list[str]) -> Wiring:
    """Return the wiring of a spec's contract. `networks` names the encoders and estimators in front of the actor."""

    def is_internal(term: Term) -> bool:
        return term.source == "input" and term.name in networks

    terms = whole.terms
    network_of_term = [group.feeds or ACTOR for group in whole.observation for _ in group.terms]
    inputs: dict[str, list[Value]] = {name: [] for name in (*networks, ACTOR)}
    column = 0
    for index, lag in whole.layout():
        internal = is_internal(terms[index])
        for element in range(len(whole.names(terms[index]))):
            value = Value(index, lag, element, None if internal else column)
            # A policy file that is exported again is a single network, so the `feeds` of its groups are ignored.
            inputs[network_of_term[index] if networks else ACTOR].append(value)
            if not internal:
                column += 1
    groups = []
    for group in whole.observation:
        if external_terms := [term for term in group.terms if not is_internal(term)]:
            groups.append(msgspec.structs.replace(group, terms=external_terms))
    return Wiring(whole, msgspec.structs.replace(whole, observation=groups), inputs)


def require_fit(wiring: Wiring, nets: dict[str, Net], where: str) -> None:
    """Refuse a network whose input or output size does not match the spec, or that is out of order or unused."""
    whole = wiring.whole
    ready = set[str | None]()  # The networks that have run so far.
    used = set[str | None]()  # The networks whose output another one takes.
    for name, values in wiring.inputs.items():
        taken = {whole.terms[value.term].name for value in values if value.column is None}
        if too_late := taken - ready:
            raise InputError(
                f"{where}: {name} takes the output of {too_late.pop()}. Under [networks], list each network before "
                "those that take its output."
            )
        ready.add(name)
        used |= taken
        if len(values) != nets[name].width:
            raise InputError(
                f"{where}: the observation gives {len(values)} values, but the {name} takes {nets[name].width} "
                f"({nets[name].description}).\n  {wiring.widths(name)}\n"
                "Compare the terms, their joints and the history with training."
            )
    if unused := ready - used - {ACTOR}:
        name = str(unused.pop())
        raise InputError(f'{where}: nothing takes the output of {name}. Add {{ source = "network", name = "{name}" }}.')
    if len(whole.action_names) != nets[ACTOR].outputs:
        raise InputError(
            f"{where}: {len(whole.action_names)} joints are driven, but the network gives {nets[ACTOR].outputs} "
            "values. List one joint for each, in its order, and put the others under [held]."
        )
