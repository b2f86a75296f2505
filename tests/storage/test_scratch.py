import os
import subprocess
import sys

from skewless.storage.disk import Scratch

HOLD = """
import sys
from skewless.storage.disk import Scratch
with Scratch(sys.argv[1]) as folder:
    print(folder, flush=True)
    input()
"""


def test_a_new_folder_removes_those_of_dead_processes_and_nothing_else(tmp_path):
    (tmp_path / ".skewless-scratch-mine").mkdir()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", HOLD, tmp_path], **pipes) as other:
        held = other.stdout.readline().strip()
        own = Scratch(str(tmp_path))
        assert os.path.isdir(held)
        other.kill()
    with Scratch(str(tmp_path)):
        assert (os.path.isdir(held), os.path.isdir(own.path)) == (False, True)
    del own
    assert os.listdir(tmp_path) == [".skewless-scratch-mine"]
