"""A seeded, simulated shop whose true probabilities and stages are known."""

from nearline.simulator.folder import Simulation, simulate
from nearline.simulator.shop import Shop
from nearline.simulator.users import DRIFT_SEGMENT

__all__ = ["DRIFT_SEGMENT", "Shop", "Simulation", "simulate"]
