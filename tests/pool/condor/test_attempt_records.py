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
    current = tmp_path / "epoch_history"
    cursor = history_file.Cursor()
    seen = []

    def read():
        nonlocal cursor
        while True:
            records, cursor = history_file.read(current, cursor)
            if not records:
                return seen
            seen.extend(attempt_records.attempt(record).number for record in records)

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


def test_peak_memory_is_the_pilots_megabytes_or_else_htcondors_kilobytes():
    def peak(measured_in_run):
        lines = "NumShadowStarts = 2\nResidentSetSize = 10240\nChirpGlidepoolPeak = 300\n"
        lines += f"ChirpGlidepoolPeakRun = {measured_in_run}\n"
        return attempt_records.attempt((lines + record(0)).encode()).memory

    assert peak(measured_in_run=2) == 300
    assert peak(measured_in_run=1) == 10
