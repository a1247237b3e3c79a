import shutil
import tempfile
from pathlib import Path

import pytest

from halfmeasures.classroom.workers.isolation.host import ConfinedHost
from halfmeasures.classroom.workers.jobs import WorkerPlan
from halfmeasures.grading.grade import grade_notebook
from halfmeasures.grading.kernels import short_temporary_root
from halfmeasures.grading.reading import read_cells
from halfmeasures.grading.recognise import recognise
from halfmeasures.grading.runs import Settings
from submissions import Work, as_bytes


@pytest.fixture(scope="session")
def host():
    """Kernels come from one fork server, as in `grade`. A cold one takes far longer to start."""
    folder = Path(tempfile.mkdtemp(prefix="hm-", dir=short_temporary_root()))
    forking = ConfinedHost(WorkerPlan(sandbox=False), folder, None)
    yield forking
    forking.close()
    shutil.rmtree(folder)


@pytest.fixture
def grade(host, tmp_path):
    """It takes a `Work`, a notebook or a file's bytes."""

    def grade(work, files=None, **settings):
        content = bytes(work) if isinstance(work, Work | bytes) else as_bytes(work)
        host.framework = recognise(read_cells(content)).framework
        return grade_notebook(content, Settings("cpu", **settings), tmp_path, host, files)

    return grade
