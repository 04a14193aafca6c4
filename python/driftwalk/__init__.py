"""Bayesian models of choices and response times whose parameters change over time."""

from . import _native
from ._arrays import add_family, log_density, log_density_gradient, sample
from ._fitting import Simulation, check, compare, demo, fit, fit_each, init, resume, simulate
from ._inputs import Model
from ._native import Error
from ._networks import Network, train
from ._results import Report, Result, UnreliableWarning
from ._run import Run
from ._studies import benchmark, calibrate, merge, report_study

__version__ = _native.VERSION
__all__ = [
    "Error",
    "Model",
    "Network",
    "Report",
    "Result",
    "Run",
    "Simulation",
    "UnreliableWarning",
    "add_family",
    "benchmark",
    "calibrate",
    "check",
    "compare",
    "demo",
    "fit",
    "fit_each",
    "init",
    "log_density",
    "log_density_gradient",
    "merge",
    "report_study",
    "resume",
    "sample",
    "simulate",
    "train",
]
