"""Following HTCondor's record of attempts."""

from glidepool.pool.condor import attempt_records, history_file


def record(number):
    lines = [
        "ClusterId = 1",
        f"ProcId = {number}",
        'EpochAdType = "EPOCH"',
        'MachineAttrGlidepoolPilot0 = "p"',
    ]
    return "\n".join([*lines, "ExitCode = 0", "*** EPOCH ClusterId=1\n"])


def test_each_record_is_read_once_across_half_written_ones_and_rotations(tmp_path):
    current, cursor, seen = tmp_path / "epoch_history", history_file.Cursor(), []

    def read():
        nonlocal cursor
        while (found := history_file.read(current, cursor))[0]:
            seen.extend(attempt_records.attempt(record).number for record in found[0])
            cursor = found[1]
        return seen

    assert read() == []
    current.write_text(record(0) + record(1)[:-5])
    assert read() == [0]
    for number, text in enumerate([record(1)[-5:] + record(2), record(3)]):
        with current.open("a") as file:
            file.write(text)
        current.rename(tmp_path / f"epoch_history.2027010{number}T000000")
    current.write_text(record(4))
    assert read() == [0, 1, 2, 3, 4]
    for rotated in tmp_path.glob("epoch_history.*"):
        rotated.unlink()
    current.write_text(record(5) + record(6))  # another file, under the same inode
    assert read() == [0, 1, 2, 3, 4, 5, 6]
