"""The peer of `replay` in logs.py: `logs_peer.py LOG POLICY TICKS_PER_STEP`.

It runs only the network, on the logged observations, and checks that the logged actions come out again.
"""

import sys

import numpy as np
from wide_peers import load_network, read


def replay(log: str, policy: str, ticks_per_step: str) -> None:
    """Raise an error unless the network gives the log's actions."""
    steps = read(log)[:: int(ticks_per_step)]
    network = load_network(policy)
    actions = [network(observation[None])[0] for observation in steps["observation"].astype(np.float32)]
    np.testing.assert_allclose(actions, steps["action"], atol=1e-5)


if __name__ == "__main__":
    replay(*sys.argv[1:])
