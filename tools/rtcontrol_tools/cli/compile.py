"""The command `rtcontrol compile`."""

from typing import Annotated

from cyclopts import Parameter


def compile(
    robot: str,
    /,
    *,
    policy: str | None = None,
    gait: str | None = None,
    also: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    sim: bool = False,
    emulate: bool = False,
    json: bool = False,
) -> None:
    """Compile the loop, the controllers and the drivers now, so that the first run starts quickly. No device is opened.

    Parameters
    ----------
    robot
        A bundled robot's name, a robot file, or an MJCF file.
    policy
        A shipped policy's name, a policy file, or `none`. By default, the policy that the robot file names.
    gait
        One of the robot's gaits, to run without a policy.
    also
        Further gaits or policies to compile.
    sim
        Also compile the simulator.
    emulate
        Also compile the simulator and the emulated devices.
    json
        Print the result as one JSON object.
    """
    import msgspec

    from rtcontrol.runtime.precompile import precompile
    from rtcontrol.settings import Settings

    result = precompile(Settings(robot, policy=policy, gait=gait, also=tuple(also or ())), sim, emulate)
    if json:
        print(msgspec.json.encode(result).decode())
    elif result.kernels:
        print(f"Compiled {result.kernels} kernels in {result.seconds:.0f} s, into {result.cache}.")
    else:
        print(f"Nothing to compile: all the kernels are already in {result.cache}.")
