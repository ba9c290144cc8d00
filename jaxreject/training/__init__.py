"""A data-parallel training loop for any Flax module, optax optimiser and method."""

from jaxreject.training._batches import epoch_steps as epoch_steps
from jaxreject.training._batches import steps_per_epoch
from jaxreject.training._collapse import CollapseWarning
from jaxreject.training._devices import Devices as Devices
from jaxreject.training._devices import connect as connect
from jaxreject.training._devices import is_leader as is_leader
from jaxreject.training._devices import on_all_hosts as on_all_hosts
from jaxreject.training._devices import on_first_host as on_first_host
from jaxreject.training._fit import FitResult, fit, fit_stack
from jaxreject.training._fit import checked_settings as checked_settings
from jaxreject.training._identity import augmentation_probe as augmentation_probe
from jaxreject.training._identity import claim as claim
from jaxreject.training._identity import loss_probe as loss_probe
from jaxreject.training._identity import model_probes as model_probes
from jaxreject.training._identity import optimizer_probes as optimizer_probes
from jaxreject.training._inference import Classifier
from jaxreject.training._inference import Outputs as Outputs
from jaxreject.training._inference import check_mode_switches as check_mode_switches
from jaxreject.training._inference import predictor as predictor
from jaxreject.training._step import Trial
from jaxreject.training._trainer import Epoch, Progress
from jaxreject.training._trainer import ProgressWithGoal as ProgressWithGoal
from jaxreject.training._trainer import Trainer as Trainer

__all__ = [
    "Classifier",
    "CollapseWarning",
    "Epoch",
    "FitResult",
    "Progress",
    "Trial",
    "fit",
    "fit_stack",
    "steps_per_epoch",
]
