"""The face networks and MARN in plain PyTorch: baselines for speed, and oracles for the tests."""

import torch
from torch import Tensor, nn


def _conv(
    inputs: int, outputs: int, stride: int = 1, size: int = 3, bias: bool = False
) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=bias)


class InsightFaceUnit(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int):
        super().__init__()
        self.bn1, self.conv1 = nn.BatchNorm2d(inputs), _conv(inputs, outputs)
        self.bn2, self.prelu = nn.BatchNorm2d(outputs), nn.PReLU(outputs)
        self.conv2, self.bn3 = _conv(outputs, outputs, stride), nn.BatchNorm2d(outputs)
        shortcut = (
            [_conv(inputs, outputs, stride, 1), nn.BatchNorm2d(outputs)] if stride > 1 else []
        )
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, x: Tensor) -> Tensor:
        return self.bn3(
            self.conv2(self.prelu(self.bn2(self.conv1(self.bn1(x)))))
        ) + self.downsample(x)


class InsightFaceNet(nn.Sequential):
    """IResNet under InsightFace's key names."""

    def __init__(self, units: tuple[int, ...], base: int = 64, dimension: int = 512):
        super().__init__()
        self.conv1, self.bn1, self.prelu = _conv(3, base), nn.BatchNorm2d(base), nn.PReLU(base)
        for stage, count in enumerate(units):
            width = base << stage
            first = InsightFaceUnit(max(width // 2, base), width, 2)
            rest = [InsightFaceUnit(width, width, 1) for _ in range(count - 1)]
            self.add_module(f"layer{stage + 1}", nn.Sequential(first, *rest))
        self.bn2, self.flatten = nn.BatchNorm2d(8 * base), nn.Flatten()
        self.fc, self.features = nn.Linear(8 * base * 49, dimension), nn.BatchNorm1d(dimension)


class AdaFaceUnit(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int):
        super().__init__()
        *branch, shortcut = InsightFaceUnit(inputs, outputs, stride).children()
        self.res_layer = nn.Sequential(*branch)
        self.shortcut_layer = nn.MaxPool2d(1, stride) if inputs == outputs else shortcut

    def forward(self, x: Tensor) -> Tensor:
        return self.res_layer(x) + self.shortcut_layer(x)


class AdaFaceNet(nn.Module):
    """IResNet under AdaFace's key names. It gives the unit embedding and its length."""

    def __init__(self, units: tuple[int, ...], base: int = 64, dimension: int = 512):
        super().__init__()
        self.input_layer = nn.Sequential(_conv(3, base), nn.BatchNorm2d(base), nn.PReLU(base))
        self.body = nn.Sequential()
        for stage, count in enumerate(units):
            width = base << stage
            self.body.append(AdaFaceUnit(max(width // 2, base), width, 2))
            self.body.extend(AdaFaceUnit(width, width, 1) for _ in range(count - 1))
        self.output_layer = nn.Sequential(
            nn.BatchNorm2d(8 * base),
            nn.Dropout(),
            nn.Flatten(),
            nn.Linear(8 * base * 49, dimension),
            nn.BatchNorm1d(dimension, affine=False),
        )

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        raw = self.output_layer(self.body(self.input_layer(x)))
        length = raw.norm(dim=1, keepdim=True)
        return raw / length, length


class _Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def sphere_net(units: tuple[int, ...], base: int = 64, dimension: int = 512) -> nn.Sequential:
    net = nn.Sequential()
    for stage, count in enumerate(units):
        width = base << stage
        net.extend([_conv(width // 2 if stage else 3, width, 2, bias=True), nn.PReLU(width)])
        for _ in range(count):
            net.append(
                _Residual(
                    _conv(width, width), nn.PReLU(width), _conv(width, width), nn.PReLU(width)
                )
            )
    return net.extend(
        [nn.Flatten(), nn.Linear(8 * base * 42, dimension), nn.BatchNorm1d(dimension, eps=1e-3)]
    )


def vgg_face(base: int = 64, dimension: int = 4096, side: int = 224) -> nn.Sequential:
    net, inputs = nn.Sequential(), 3
    for stage, count in enumerate((2, 2, 3, 3, 3), 1):
        for layer in range(1, count + 1):
            width = base << min(stage - 1, 3)
            net.add_module(f"conv{stage}_{layer}", _conv(inputs, width, bias=True))
            net.add_module(f"relu{stage}_{layer}", nn.ReLU())
            inputs = width
        net.add_module(f"pool{stage}", nn.MaxPool2d(2))
    net.flatten, net.fc6 = nn.Flatten(), nn.Linear(inputs * (side // 32) ** 2, 64 * base)
    net.relu6, net.fc7 = nn.ReLU(), nn.Linear(64 * base, dimension)
    return net


def randomised(net: nn.Module) -> nn.Module:
    """In inference mode, with no norm or slope left at a default that could hide a fault."""
    generator = torch.Generator().manual_seed(0)
    for name, tensor in net.state_dict().items():
        if tensor.ndim == 1:
            low, high = (
                (0.5, 1.5)
                if name.endswith("running_var")
                else (0.2, 0.9)
                if name.endswith("weight")
                else (-0.1, 0.1)
            )
            tensor.uniform_(low, high, generator=generator)
        elif tensor.ndim > 1:
            tensor.normal_(0, tensor[0].numel() ** -0.5, generator=generator)
    return net.eval()


def sphere_variables(net: nn.Sequential, units: tuple[int, ...]) -> dict[str, dict]:
    """The weights of `sphere_net` under our own names."""
    layers = (m for m in net.modules() if isinstance(m, nn.Conv2d | nn.PReLU))
    params = {}
    for stage, count in enumerate(units):
        inner = [
            f"unit{u}_{kind}{half}"
            for u in range(count)
            for half in (1, 2)
            for kind in ("conv", "prelu")
        ]
        for name, layer in zip(["down", "prelu", *inner], layers, strict=False):
            own = {key: value.numpy() for key, value in layer.state_dict().items()}
            weight = own.pop("weight")
            params[f"stage{stage}_{name}"] = own | (
                {"slope": weight} if weight.ndim == 1 else {"kernel": weight.transpose(2, 3, 1, 0)}
            )
    dense, norm = (
        {key: value.numpy() for key, value in layer.state_dict().items()} for layer in net[-2:]
    )
    params |= {
        "fc": {"kernel": dense["weight"].T.copy(), "bias": dense["bias"]},
        "features": {"bias": norm["bias"]},
    }
    variance = (norm["running_var"] + 1e-3) / norm["weight"] ** 2 - 1e-3  # Ours has no scale.
    return {
        "params": params,
        "batch_stats": {"features": {"mean": norm["running_mean"], "var": variance}},
    }


class TorchMarn(nn.Module):
    """MARN on `nn.LSTM`, with the weights of one of ours."""

    def __init__(self, params: dict):
        super().__init__()
        modes, width, _ = params["head"].shape
        size, hidden = len(params["projection"]["kernel"]), width // 2
        self.projection = nn.Parameter(torch.tensor(params["projection"]["kernel"]))
        self.head = nn.Parameter(torch.tensor(params["head"]))
        self.lstms = nn.ModuleList(
            nn.LSTM(size, hidden, 2, batch_first=True, bidirectional=True) for _ in range(modes)
        )
        for mode, lstm in enumerate(self.lstms):
            for name, tensor in lstm.state_dict().items():
                kind, side, layer, *reverse = name.split("_")
                ours = torch.tensor(
                    params["lstm"][("kernel" if kind == "weight" else "bias") + layer[1]][
                        len(reverse), mode
                    ]
                )
                if kind == "bias":
                    tensor.copy_(ours[0] * (side == "ih"))
                else:
                    tensor.copy_((ours[:-hidden] if side == "ih" else ours[-hidden:]).T)

    def forward(self, features: Tensor, lengths: Tensor | None = None) -> Tensor:
        """`[B, T, D]` to `[B, D]`; with `lengths`, the LSTMs take packed sequences."""
        frames = nn.functional.normalize(features, dim=-1)
        inputs = frames * frames.shape[-1] ** 0.5
        if lengths is None:
            states = [lstm(inputs)[0] for lstm in self.lstms]
        else:
            packed = nn.utils.rnn.pack_padded_sequence(inputs, lengths, True, enforce_sorted=False)
            states = [
                nn.utils.rnn.pad_packed_sequence(lstm(packed)[0], True)[0] for lstm in self.lstms
            ]
        logits = torch.cat([each @ head for each, head in zip(states, self.head, strict=True)], -1)
        if lengths is not None:
            padding = torch.arange(frames.shape[1]) >= lengths[:, None]
            logits = logits.masked_fill(padding[..., None].to(logits.device), -torch.inf)
        return (logits.float().softmax(dim=1) * (frames @ self.projection)).sum(dim=1)
