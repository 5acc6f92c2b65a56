"""The records in a batch of Kafka's message format 2, and the partition of a key.

A record is: size, attributes, timestamp delta, offset delta, key size, key, value size, value, headers.
All but the attributes' one byte are varints, and a size of -1 is null.
"""

from streamboost.kernels.jit import helper, kernel
from streamboost.kernels.layout import Array
from streamboost.kernels.simd import u
from streamboost.kernels.wire.octets import byte, copy, signed

# The columns of an index of messages. KEY, VALUE and HEADERS say where those start, and the next column their size.
KEY, KEY_SIZE, VALUE, VALUE_SIZE, HEADERS, HEADERS_SIZE, OFFSET, TIMESTAMP, EPOCH, SOURCE = range(10)
N_COLUMNS = SOURCE + 1
MAX_FRAMING = 32  # bytes of a record besides its key and value
MURMUR, MURMUR_SEED, LOW_BITS = 0x5BD1E995, 0x9747B28C, 2**32 - 1


@helper
def read_varint(data: Array, at: int, end: int) -> tuple[int, int]:
    """The number, and the place after it. That is past `end` if the number does not finish in time."""
    bits, shift = u(0), 0
    while at < end and shift < 64:
        bits |= u(byte(data, at) & 0x7F) << u(shift)
        at, shift = at + 1, shift + 7
        if byte(data, at - 1) < 0x80:
            return signed(bits >> u(1)) ^ -signed(bits & u(1)), at
    return 0, end + 1


@helper
def write_varint(data: Array, at: int, number: int) -> int:
    bits = u(number << 1 ^ number >> 63)
    while bits >= u(0x80):
        data[u(at)], bits, at = bits | u(0x80), bits >> u(7), at + 1
    data[u(at)] = bits
    return at + 1


@kernel
def index_records(data: Array, batches: Array, index: Array) -> bool:
    """False if a batch is malformed. Each has a row: its size, number of records, base offset, timestamp, whether the
    records' deltas add to that, and its leader's epoch. They lie end to end in `data`.
    """
    at = row = 0
    for batch in batches:
        batch_end = at + batch[0]
        for _ in range(batch[1]):
            size, at = read_varint(data, at, batch_end)
            if not 0 < size <= batch_end - at:
                return False
            end = at + size
            later, at = read_varint(data, at + 1, end)
            further, at = read_varint(data, at, end)
            index[row, OFFSET], index[row, TIMESTAMP] = batch[2] + further, batch[3] + later * batch[4]
            for column in (KEY, VALUE):
                size, at = read_varint(data, at, end)
                if size >= end - at or at >= end:
                    return False
                index[row, column], index[row, column + 1] = at, max(size, -1)
                at += max(size, 0)
            index[row, HEADERS], index[row, HEADERS_SIZE], index[row, EPOCH] = at, end - at, batch[5]
            at, row = end, row + 1
        if at != batch_end:
            return False
    return True


@kernel
def write_records(data: Array, index: Array, first: int, timestamp: int, written: Array) -> tuple[int, int]:
    """As many messages as fit in `written`, without headers, for a batch that has `first` records and this `timestamp`.

    Returns their number and size.
    """
    at = 0
    for row in range(len(index)):
        message = index[row]
        payload = max(message[KEY_SIZE], 0) + max(message[VALUE_SIZE], 0)
        if at + payload + MAX_FRAMING > len(written):
            return row, at
        numbers = (message[TIMESTAMP] - timestamp, first + row, message[KEY_SIZE], message[VALUE_SIZE])
        size = payload + 2
        for number in numbers:
            size += write_varint(written, at, number) - at  # only to measure it
        at = write_varint(written, at, size)
        at = write_varint(written, write_varint(written, write_varint(written, at, 0), numbers[0]), numbers[1])
        for column in (KEY, VALUE):
            size = message[column + 1]
            at = copy(data, message[column], size, written, write_varint(written, at, size))
        at = write_varint(written, at, 0)
    return len(index), at


@kernel
def partition_keys(data: Array, index: Array, n_partitions: int, partitions: Array) -> None:
    """By MurmurHash2, as the clients do. -1 for a message without a key."""
    for row in range(len(index)):
        start, size = index[row, KEY], index[row, KEY_SIZE]
        hashed = u(MURMUR_SEED ^ size)
        for at in range(start, start + size, 4):
            count, piece = min(4, start + size - at), u(0)
            for step in range(count):
                piece |= u(byte(data, at + step) << 8 * step)
            if count == 4:
                piece = piece * u(MURMUR) & u(LOW_BITS)
                hashed = (hashed * u(MURMUR) ^ (piece ^ piece >> u(24)) * u(MURMUR)) & u(LOW_BITS)
            else:
                hashed = (hashed ^ piece) * u(MURMUR) & u(LOW_BITS)
        hashed = (hashed ^ hashed >> u(13)) * u(MURMUR) & u(LOW_BITS)
        partitions[row] = signed((hashed ^ hashed >> u(15)) & u(LOW_BITS >> 1)) % n_partitions if size >= 0 else -1
