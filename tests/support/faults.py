"""Makes a program's system calls fail. tests/faults/fault_shim.cpp has the details."""

from support.paths import program

FREEZE = -1


def fault(
    call: str, path: str, error: int, rank: object = "", only_while: object = ""
) -> list[str]:
    """Words that go before a command."""
    settings = {"CALL": call, "PATH": path, "ERRNO": error, "RANK": rank, "WHILE": only_while}
    words = [f"FAULT_{name}={value}" for name, value in settings.items()]
    return ["env", f"LD_PRELOAD={program('fault_shim')}", *words]


def saving(iteration: int) -> str:
    return f"*/.saving_{iteration:06}_*"
