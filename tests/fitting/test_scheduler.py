"""One list of jobs, and one budget of threads."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import joblib
import pytest
import sklearn
import threadpoolctl
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import AdaBoostClassifier, RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC, LinearSVC

import stacklite as sl
from stacklite.fitting.training_set import TrainingSet
from stacklite.process import WORKERS
from tests.support import RecordingRegressor, booster, spec_of, table

two_cores = pytest.mark.skipif(joblib.cpu_count() < 2, reason="needs two cores")


def native_limits():
    return {pool["filepath"]: pool["num_threads"] for pool in threadpoolctl.threadpool_info()}


class Witness(RecordingRegressor):
    """Notes where it ran and with how many threads."""

    def __init__(self, tag=None, n_jobs=None, pause=0.02):
        self.tag, self.n_jobs, self.pause = tag, n_jobs, pause

    def fit(self, X, y):
        self.place_, self.granted_ = (os.getpid(), threading.get_ident()), self.n_jobs
        self.native_ = set(native_limits().values())
        self.config_ = sklearn.get_config()
        time.sleep(self.pause)
        return super().fit(X, y)


def witnesses(n_jobs=None, cv=4, **options):
    model = sl.ModelSpec("m", Witness(**options), serve="blend")
    return sl.oof_predict(model, *table(n_classes=0), cv, n_jobs=n_jobs)["m"].estimators


@two_cores
def test_jobs_share_the_cores_with_one_thread_each():
    before = native_limits()
    with sklearn.config_context(working_memory=7):
        seen = witnesses(n_jobs=2)
    assert len({one.place_ for one in seen}) == 2
    assert all(
        one.granted_ == 1 and one.native_ == {1} and one.config_["working_memory"] == 7 for one in seen
    )
    assert all(one.n_jobs is None for one in seen)
    assert native_limits() == before


@two_cores
def test_a_lone_job_gets_every_core():
    (seen,) = witnesses(cv=[(range(60), range(60, 120))])
    assert seen.granted_ == joblib.cpu_count() == max(seen.native_)


def test_an_enclosing_parallel_config_is_honoured():
    with joblib.parallel_config(n_jobs=1):
        assert {one.place_ for one in witnesses()} == {(os.getpid(), threading.get_ident())}
    with joblib.parallel_config("loky", n_jobs=2):
        seen = witnesses()
    assert os.getpid() not in {one.place_[0] for one in seen}
    assert all(one.native_ == {1} for one in seen)


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_inside_a_parallel_loop_it_takes_only_its_share(backend):
    for seen in joblib.Parallel(max(2, joblib.cpu_count()), backend)(
        joblib.delayed(witnesses)() for _ in range(2)
    ):
        assert len({one.place_ for one in seen}) == 1
        assert {one.granted_ for one in seen} == {1}


def test_long_jobs_go_first(fits):
    model = sl.ModelSpec("m", RecordingRegressor())
    sl.oof_predict(model, *table(n_classes=0), [(range(n), range(100, 120)) for n in (10, 90, 50)], n_jobs=1)
    assert [len(one.y_) for one in fits] == [120, 90, 50, 10]


class Waiter(Witness):
    """Waits without using its core, as a fit does that another thread keeps from the GIL."""

    def fit(self, X, y):
        self.lock_ = threading.Lock() if self.tag == "unpicklable" else None
        return super().fit(X, y)


@two_cores
@pytest.mark.parametrize("tag", [None, "unpicklable"])
def test_a_model_that_holds_the_gil_moves_to_processes_if_it_can(tag, workers):
    model = sl.ModelSpec("m", Waiter(tag, pause=0.6), serve="blend")
    seen = sl.oof_predict(model, *table(n_classes=0), 10, n_jobs=2)["m"].estimators
    assert len(seen) == 10
    assert (len({one.place_[0] for one in seen}) > 1) == (tag is None)


@pytest.fixture
def workers():
    """Running workers, and a list of the jobs that they are given."""
    WORKERS.start(1, preload="stacklite.fitting.lanes")
    deadline, given, call = time.monotonic() + 60, [], WORKERS.call
    while not WORKERS.ready() and time.monotonic() < deadline:
        time.sleep(0.05)
    with mock.patch.object(WORKERS, "call", lambda *arguments: given.append(arguments) or call(*arguments)):
        yield given


@two_cores
def test_fits_that_would_take_turns_go_to_a_worker_and_give_the_same_numbers_and_warnings(workers):
    X, y = table(600, 3)
    spec = spec_of(MLPClassifier((8,), max_iter=30), AdaBoostClassifier(n_estimators=25), serve="blend")
    with pytest.warns(ConvergenceWarning) as here:
        expected = sl.fit_stack(spec, X, y, n_jobs=1)
    assert not workers
    with pytest.warns(ConvergenceWarning) as everywhere:
        stack = sl.fit_stack(spec, X, y, n_jobs=2)
    assert workers
    assert len(everywhere) == len(here) == 3
    assert_array_equal(sl.predict_proba(stack, X), sl.predict_proba(expected, X))


@two_cores
def test_code_of_the_users_own_stays_in_this_process(workers):
    places = []
    noting = FunctionTransformer(lambda x: places.append(os.getpid()) or x)
    sl.fit_stack(spec_of(make_pipeline(noting, AdaBoostClassifier(n_estimators=25))), *table(600), n_jobs=2)
    assert places == [os.getpid()] * 7
    assert not workers


@two_cores
def test_a_fit_survives_the_loss_of_its_worker(workers):
    os.kill(WORKERS.call(os.getpid), signal.SIGTERM)
    spec, (X, y) = spec_of(AdaBoostClassifier(n_estimators=25)), table(600)
    first, second = (sl.oof_matrix(sl.fit_stack(spec, X, y, n_jobs=n)) for n in (2, 1))
    assert len(workers) > 1
    assert_array_equal(first, second)


@pytest.mark.filterwarnings("ignore")
def test_results_are_the_same_for_any_n_jobs_also_with_the_svms_shared_generator():
    X, y = table(400, 3)
    models = [
        LinearSVC(dual=True, max_iter=30),
        LinearSVC(dual=True, C=9, max_iter=30),
        SVC(),
        booster(),
        RandomForestClassifier(5),
    ]
    if "probability" in SVC().get_params():
        models.append(SVC(probability=True))
    first, *others = (sl.oof_matrix(sl.fit_stack(spec_of(*models), X, y, n_jobs=n)) for n in (1, 2, -1))
    for other in others:
        assert_array_equal(other, first)


@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_the_users_warning_filters_reach_the_jobs(backend):
    if backend == "loky":
        pytest.importorskip("sklearn", minversion="1.7", reason="it takes filters to workers from 1.7 on")
    with joblib.parallel_config(backend, n_jobs=2), pytest.raises(ConvergenceWarning):
        sl.fit_stack(spec_of(Lasso(1e-9, max_iter=1, tol=1e-12)), *table(n_classes=0))


def test_fits_on_several_threads_give_the_native_limits_back():
    models, before = spec_of(RandomForestClassifier(30)).models, native_limits()
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: sl.oof_predict(models, *table(), 3), range(3)))
    assert native_limits() == before


class Endless(RecordingRegressor):
    def fit(self, X, y):
        if len(y) == 120:
            time.sleep(0.1)
            raise KeyError("broken")
        for _ in range(6000):
            time.sleep(0.01)
        return super().fit(X, y)


@two_cores
def test_an_error_names_its_job_and_ends_the_others(fits):
    with pytest.raises(sl.StackliteError, match="model \"m0\", refit: KeyError: 'broken'") as caught:
        sl.fit_stack(spec_of(Endless()), *table(n_classes=0), n_jobs=2)
    assert isinstance(caught.value.__cause__, KeyError)
    assert not any(frame.f_code is Endless.fit.__code__ for frame in sys._current_frames().values())
    assert not fits


INTERRUPTED = """
import os, signal, threading, time
import lightgbm, numpy as np, stacklite as sl
X = np.random.default_rng(0).normal(size=(5000, 5))
model = lightgbm.LGBMRegressor(n_estimators=10**7, learning_rate=1e-6, verbose=-1)
spec = sl.StackSpec([sl.ModelSpec("endless", model)])
fit = sl.fit_stack
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    fit(spec, X, X[:, 0], n_jobs=2)
except KeyboardInterrupt:
    time.sleep(0.5)
    worked = time.process_time()
    time.sleep(0.3)
    print("still working" if time.process_time() - worked > 0.05 else "stopped")
"""


@pytest.mark.skipif(os.name != "posix", reason="sends itself a signal")
def test_ctrl_c_ends_the_fits():
    done = subprocess.run([sys.executable, "-c", INTERRUPTED], capture_output=True, text=True, timeout=60)
    assert (done.stdout.strip(), done.returncode) == ("stopped", 0), done.stderr


def test_progress_counts_the_fits(capsys):
    pytest.importorskip("tqdm")
    sl.fit_stack(spec_of(LogisticRegression(), booster()), *table(), progress=True)
    assert "100%" in capsys.readouterr().err


@mock.patch.dict(os.environ)  # A cluster sets OMP_NUM_THREADS here, which would reach later tests.
def test_a_dask_cluster_gives_the_local_result_and_gets_the_table_once():
    distributed = pytest.importorskip("distributed")
    X, y = table(600, n_classes=0)
    spec = spec_of(Ridge(), booster("regression", early_stopping_rounds=2), Witness(), serve="blend")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        sent, scatter = [], client.scatter
        client.scatter = lambda data, **rest: sent.append(data) or scatter(data, **rest)
        with joblib.parallel_config("dask"):
            remote = sl.fit_stack(
                spec_of(*(m.estimator for m in spec.models), spec_of(Ridge()), serve="blend"), X, y
            )
    local = sl.fit_stack(remote.spec, X, y)
    assert_allclose(sl.predict(remote, X), sl.predict(local, X), atol=1e-9)
    assert os.getpid() not in {one.place_[0] for one in remote.members["m2"].estimators}
    assert [data[0].X.shape for data in sent if isinstance(data, list)].count(X.shape) == 1
    assert not any(isinstance(data, TrainingSet) for data in sent)
