from pathlib import Path

from subjob.files.disk import StagedFiles, write_atomically


def test_staged_files_share_one_descriptor_and_are_not_taken_for_abandoned(tmp_path):
    staged_files, descriptor_counts = StagedFiles(), []
    with staged_files.collect():
        for number in range(50):  # each one first removes the directory's abandoned files
            with write_atomically(tmp_path / f"{number}.txt") as path:
                path.write_text(str(number))
            descriptor_counts.append(len(list(Path("/dev/fd").iterdir())))
    staged_files.rename_all()
    assert descriptor_counts[-1] - descriptor_counts[0] < 25  # other threads may open some
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        f"{number}.txt": str(number) for number in range(50)
    }
