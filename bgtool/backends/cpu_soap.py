"""SOAP's step as one C++ call."""

import torch

from bgtool.backends.cpu_native import chosen_path, is_dense
from bgtool.training.soap import EPSILON, MOMENTUM, VARIANCE_DECAY, Soap, bias_correction

STATE = "momentum", "variance", "left", "right", "left_gram", "right_gram"  # As SoapWeight of csrc/cpu/interface.h.


class FusedSoap(Soap):
    def step(self) -> None:
        weights = []
        for parameter, state in zip(self.parameters, self.states, strict=True):
            if (gradient := parameter.grad) is None:
                continue
            if not (is_dense(parameter) and is_dense(gradient) and parameter.shape == state["momentum"].shape):
                return super().step()
            addresses = [state[name].data_ptr() if name in state else 0 for name in STATE]
            shape = parameter.shape if parameter.ndim == 2 else (1, parameter.numel())
            weights.append(([parameter.data_ptr(), gradient.data_ptr(), *addresses], *shape))
        size = self.learning_rate.item() * bias_correction(self.count.add_(1).item())
        chosen_path().soap_step(weights, size, MOMENTUM, VARIANCE_DECAY, EPSILON, torch.get_num_threads())
