"""The bytes that training fetches, over the bytes in its samples."""

from pdeloom.data.stream import Stream
from pdeloom.training.dummy_data import dummy_emulator
from pdeloom.training.plan import RunData, RunPlan


def fetched_over_used(plan: RunPlan, steps: int = 8) -> list[float]:
    """For each stage. Give the plan no cache, or the second reading of a frame is free."""
    config, ratios = plan.config, []
    for stage in config.staged():
        data = RunData(plan)
        model = dummy_emulator(config, [reader.description for reader in data.readers]).model
        feeds = data.feeds(stage, model.resolutions)
        stream = Stream(feeds, stage.clip_shape(config.history), config.seed, batch_size=1)
        samples = [batch for step in range(steps) for batch in stream.micro_batches(step)]
        readers = {reader for feed in feeds for reader in (feed.history, feed.targets)}
        used = sum(sample.history.nbytes + sample.targets.nbytes for sample in samples)
        ratios.append(sum(reader.bytes_fetched for reader in readers) / used)
    return ratios
