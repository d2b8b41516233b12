"""What 64 short slots add to a command through FUSE. The limit is a command of one slot."""

from commands import MILLIONS, Row


def commands_a_second(buffers: str, slots: int) -> str:
    testring = f"testring --buffers {buffers} --size 8 {slots} 10000"
    return f"devmpi exec {testring} | awk '/^nring/ {{ print 1000 * $4 / $8 }}'"


def row(name: str, buffers: str, target: str) -> Row:
    ours, one = commands_a_second(buffers, 64), commands_a_second(buffers, 1)
    return Row(f"mounted commands of 64 × 8 B, {name}", MILLIONS, ours, {}, target, {"1 slot": one})


MOUNTED_ROWS = [row("malloc", "malloc", "0.33 × limit"), row("window", "device", "0.67 × limit")]
