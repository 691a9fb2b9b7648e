"""The engine's part in migrating a store of format 1.

Its digests were of every byte of the simulator's code. Its runs stay valid under those. Its stages were answered by
other code, and so run again from the stored runs, as after an edit to any plugin.
"""

from calibra.core.fingerprint import verbatim
from calibra.engine.record import edits
from calibra.engine.recorded import Recorded
from calibra.engine.replays import Replays, setup_of
from calibra.store.writer import Store
from calibra.study.calibration import Calibration, times_of


def is_of_first_release(store: Store) -> bool:
    """Whether the study's record is. That outlasts the format, until a job has accepted the simulator."""
    return "study" in store.documents and "environments" not in store.documents["study"].attributes


def first_release_edits(store: Store, calibration: Calibration) -> list[str]:
    """How the simulator differs from the recorded one."""
    simulator, recorded = calibration.study.simulator, store.documents["study"].attributes["fingerprint"]
    for name, value in simulator.secrets().items():
        recorded = {part: each.replace(f"{name}={value}", f"{name}=…") for part, each in recorded.items()}
    with verbatim():
        return edits(recorded, simulator.fingerprint())


def upgrade(store: Store, calibration: Calibration) -> None:
    """Record what is needed to repeat the latest runs, which are the recorded study's, whatever this one says."""
    if not is_of_first_release(store):
        return
    runs, recorded = store.runs, Recorded(store.documents["study"])
    times = times_of(recorded.observations.cell if recorded.observations else ())
    since = float(runs.facts["job"][runs.ok].max(initial=0))
    Replays(store, calibration).record(since, setup_of(recorded.wiring, times))
