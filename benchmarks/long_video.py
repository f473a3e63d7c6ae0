"""Peak memory for a minute and for an hour of video: `python -m benchmarks.long_video CLIP [FLAG]`.

The clip is played to and fro at 25 frames a second, and `marn compare` gets the flags.
"""

import sys
import tempfile
from fractions import Fraction
from pathlib import Path

import av

from benchmarks.commands import LAUNCH, run
from marn_jax.faces.footage import Footage


def write_loop(clip: Path, path: Path, seconds: int) -> None:
    """Encodes one round, and repeats its packets."""
    frames = [frame.picture for frame in Footage([clip]).frames()]
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=25, options={"bf": "0"})
        stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
        pictures = [av.VideoFrame.from_ndarray(each, "rgb24") for each in frames + frames[::-1]]
        packets = [packet for picture in [*pictures, None] for packet in stream.encode(picture)]
        for number in range(25 * seconds):
            source = packets[number % len(packets)]
            packet = av.Packet(bytes(source))
            packet.stream, packet.is_keyframe = stream, source.is_keyframe
            packet.pts, packet.dts, packet.time_base = number, number, Fraction(1, 25)
            container.mux(packet)


if __name__ == "__main__":
    first, flags = Path(sys.argv[1]).resolve(), sys.argv[2:]
    with tempfile.TemporaryDirectory() as scratch:
        for length in (60, 3600):
            video = Path(scratch, "loop.mp4")
            write_loop(first, video, length)
            taken, memory = run(
                [LAUNCH, "compare", str(video), str(first), *flags], Path(scratch, str(length))
            )
            print(f"{length:5} s of video: {taken:6.1f} s, {memory:5.0f} MB", flush=True)
