"""A few whole messages of a topic, from which we learn what its messages hold."""

import numpy as np

from dynexplore.errors import DatasetError
from dynexplore.formats.bags.decoders.columns import ALL, Members
from dynexplore.formats.bags.decoders.schemas import decoder_for
from dynexplore.formats.bags.files.index import Damage, MessageBatch
from dynexplore.formats.bags.files.recording import Storage, Topic

EXAMPLES = 5
LARGE_BYTES = 4 << 10  # If the messages are larger than this, one example is enough.


def example_batch(storage: Storage, topic: Topic) -> MessageBatch:
    """Messages from all over the topic, since the first may lack a member, or be damaged."""
    numbers = np.unique(np.linspace(0, len(topic.messages) - 1, EXAMPLES).astype(int))
    is_large = topic.messages["size"][0] > LARGE_BYTES
    contents, reason = list[bytes](), ""
    for chosen in np.split(numbers, len(numbers) if is_large else 1):
        for found in storage.fetch(topic.messages[chosen]):
            if isinstance(found, Damage):
                reason = found.reason
            else:
                contents += found.contents()
        if contents:
            return MessageBatch.of(np.arange(len(contents)), contents)
    raise DatasetError(reason)


def members_of(topic: Topic, batch: MessageBatch) -> Members:
    """Every member of the messages in the batch. Those that do not follow the schema are skipped."""
    decoder = decoder_for(topic.schema)
    members, is_broken = decoder.decode(batch, ALL)
    if is_broken.all():
        head = next(batch.contents())[:8]
        raise DatasetError(
            f"its messages are not {topic.schema.type} in {topic.schema.encoding}, as the file says. One starts "
            f"with {head!r}."
        )
    return decoder.decode(batch.only(~is_broken), ALL).members if is_broken.any() else members
