"""FSDP, applied directly: Accelerate would skip it on a CPU without a word, and this way one path serves both."""

import warnings

from torch import Tensor
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Replicate

from maskdec.training.processes import Processes
from modeling_maskdec.modeling_maskdec import MaskDecForConditionalGeneration


def shard(model: MaskDecForConditionalGeneration, processes: Processes) -> MaskDecForConditionalGeneration:
    """Split each layer's weights, and so its gradients and optimizer state, among the processes."""
    warnings.filterwarnings("ignore", "FSDP2-wrapped module .* returned a view")  # nothing changes logits in place
    mesh = init_device_mesh(processes.device.type, (processes.count,))
    for module in (*model.model.encoder.layers, *model.model.decoder.layers, model):
        fully_shard(module, mesh=mesh)
    return model


def whole(tensor: Tensor) -> Tensor:
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def like(parameter: Tensor, tensor: Tensor) -> Tensor:
    """A whole tensor, put where `parameter` lives and split as it is. A scalar, such as a step count, stays whole."""
    tensor = tensor.to(parameter.device, copy=True)
    if isinstance(parameter, DTensor) and tensor.ndim:
        return DTensor.from_local(tensor, parameter.device_mesh, [Replicate()]).redistribute(None, parameter.placements)
    return tensor
