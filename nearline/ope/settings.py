"""The choices that an evaluation offers."""

from typing import get_args

from trainers.settings import Policy

POLICY_NAMES = (*get_args(Policy), "model")
# The items on offer to an impression are all those of its log, of its day, or of its slate.
AMONG = ("log", "day", "slate")
