"""A stand-in for TensorRT-LLM's gRPC server, with just enough HTTP/2. Each message has a DATA frame of its own."""

import asyncio
import re
import struct
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from functools import cache, lru_cache

import hpack

from ..loopback import serve
from ..setup import model_folder, tokenizer
from .worker import CONTEXT_LENGTH, KEPT_SCRIPTS, REQUEST_ID, Script, Worker

DATA, HEADERS, SETTINGS, PING, WINDOW_UPDATE = 0, 1, 4, 6, 8
END_STREAM, ACK, END_HEADERS = 1, 1, 4
INITIAL_WINDOW_SIZE = 4
PREFACE_BYTES, FRAME_HEAD_BYTES, GRPC_HEAD_BYTES = 24, 9, 5
DEFAULT_WINDOW, WIDE_WINDOW, MAX_DATA_BYTES = 65_535, 1 << 30, 16_000
OK, INVALID_ARGUMENT, UNIMPLEMENTED = "0", "3", "12"
SERVICE = "/trtllm.TrtllmService/"
# Fields of GenerateRequest.
TOKENIZED, OUTPUT_CONFIG = 2, 4


class GrpcWorker(Worker):
    def running(self) -> AbstractAsyncContextManager[str]:
        return serve(self._converse)

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await reader.readexactly(PREFACE_BYTES)
        connection = Connection(writer)
        while True:
            head = await reader.readexactly(FRAME_HEAD_BYTES)
            payload = await reader.readexactly(int.from_bytes(head[:3]))
            stream = connection.receive(head[3], head[4], int.from_bytes(head[5:]), payload)
            if stream and stream.path == SERVICE + "Generate":
                # A gateway may send an empty request, to learn that the route is there.
                if len(stream.request) > GRPC_HEAD_BYTES:
                    self.calls.put_nowait(stream)
                else:
                    stream.refuse()
            elif stream:
                stream.answer(_unary_answers().get(stream.path))


class Connection:
    def __init__(self, writer: asyncio.StreamWriter) -> None:
        self.writer = writer
        self.window = self.stream_window = DEFAULT_WINDOW
        self.widened = asyncio.Event()
        self.streams: dict[int, Stream] = {}
        self._decoder, self._encoder = hpack.Decoder(), hpack.Encoder()
        self.send(SETTINGS, 0, 0, struct.pack(">HI", INITIAL_WINDOW_SIZE, WIDE_WINDOW))
        self.send(WINDOW_UPDATE, 0, 0, WIDE_WINDOW.to_bytes(4))

    def receive(self, kind: int, flags: int, stream_id: int, payload: bytes) -> "Stream | None":
        """Takes a frame, and returns the stream whose request it completes."""
        if kind == SETTINGS and not flags & ACK:
            self.stream_window = dict(struct.iter_unpack(">HI", payload)).get(INITIAL_WINDOW_SIZE, self.stream_window)
            self.send(SETTINGS, ACK, 0, b"")
        elif kind == PING and not flags & ACK:
            self.send(PING, ACK, 0, payload)
        elif kind == WINDOW_UPDATE and (owner := self.streams.get(stream_id) if stream_id else self):
            owner.window += int.from_bytes(payload)
            self.widened.set()
        elif kind == HEADERS:
            path = str(dict(self._decoder.decode(payload))[":path"])
            self.streams[stream_id] = Stream(self, stream_id, path, self.stream_window)
        elif kind == DATA:
            self.streams[stream_id].request += payload
        return self.streams[stream_id] if kind in (HEADERS, DATA) and flags & END_STREAM else None

    def send(self, kind: int, flags: int, stream_id: int, payload: bytes) -> None:
        self.writer.write(_frame_start(kind, flags, payload) + stream_id.to_bytes(4) + payload)

    def send_headers(self, flags: int, stream_id: int, headers: dict[str, str]) -> None:
        self.send(HEADERS, END_HEADERS | flags, stream_id, self._encoder.encode(headers))


@dataclass
class Stream:
    connection: Connection
    id: int
    path: str
    window: int
    request: bytearray = field(default_factory=bytearray)

    def prompt(self) -> list[int]:
        ids = dict(_fields(self._field(TOKENIZED)))[2]
        return list(map(_number, VARINT.findall(ids)))

    def answer(self, message: bytes | None) -> None:
        self._begin()
        if message is not None:
            self.connection.send(DATA, 0, self.id, _framed(message))
        self._end(UNIMPLEMENTED if message is None else OK)

    def refuse(self) -> None:
        self._begin()
        self._end(INVALID_ARGUMENT)

    async def play(self, script: Script) -> AsyncIterator[None]:
        self._begin()
        connection, stream_id = self.connection, self.id.to_bytes(4)
        for size, around_stream_ids in _writes(script, self._asks_for_logprobs()):
            while size > min(self.window, connection.window):
                connection.widened.clear()
                await connection.widened.wait()
            self.window -= size
            connection.window -= size
            connection.writer.write(stream_id.join(around_stream_ids))
            await connection.writer.drain()
            yield
        self._end(OK)

    def _field(self, tag: int) -> bytes:
        return dict(_fields(bytes(self.request[GRPC_HEAD_BYTES:]))).get(tag, b"")

    def _asks_for_logprobs(self) -> bool:
        return self._field(OUTPUT_CONFIG).startswith(_message({1: 1}))

    def _begin(self) -> None:
        self.connection.send_headers(0, self.id, {":status": "200", "content-type": "application/grpc"})

    def _end(self, status: str) -> None:
        self.connection.send_headers(END_STREAM, self.id, {"grpc-status": status})
        del self.connection.streams[self.id]


@cache
def _unary_answers() -> dict[str, bytes]:
    size = tokenizer().get_vocab_size()
    return {
        SERVICE + "HealthCheck": _message({1: b"OK"}),
        SERVICE + "GetModelInfo": _message({1: bytes(model_folder()), 2: CONTEXT_LENGTH, 3: CONTEXT_LENGTH, 5: size}),
        SERVICE + "GetServerInfo": b"",
        SERVICE + "Abort": _message({1: 1}),
    }


@lru_cache(KEPT_SCRIPTS)
def _writes(script: Script, has_logprobs: bool) -> list[tuple[int, list[bytes]]]:
    """Each write's size for flow control, and its bytes, cut where the stream's id goes."""
    request_id = REQUEST_ID.encode()
    chunks = [_message({1: _varint(token), 3: 100, 4: count}) for count, token in enumerate(script.ids, 1)]
    complete = _message({1: b"".join(map(_varint, script.ids)), 3: b"stop", 5: 100, 6: len(script.ids)})
    if has_logprobs:
        chunks = [chunk + _message({6: _logprobs(token)}) for chunk, token in zip(chunks, script.ids, strict=True)]
        complete += b"".join(_message({8: _logprobs(token)}) for token in script.ids)
    messages = [*(_message({1: request_id, 2: chunk}) for chunk in chunks), _message({1: request_id, 3: complete})]
    payloads = [
        message[start : start + MAX_DATA_BYTES]
        for message in map(_framed, messages)
        for start in range(0, len(message), MAX_DATA_BYTES)
    ]
    writes = []
    for write in script.writes(payloads):
        starts = [_frame_start(DATA, 0, payload) for payload in write]
        parts = [payload + start for payload, start in zip([b"", *write], [*starts, b""], strict=True)]
        writes.append((sum(map(len, write)), parts))
    return writes


@cache
def _logprobs(token: int) -> bytes:
    """The token's own, and the same as the likeliest."""
    logprob = _message({1: token}) + _varint(2 << 3 | FLOAT) + struct.pack("<f", -1 / (1 + token % 97))
    return logprob + _message({3: logprob})


def _frame_start(kind: int, flags: int, payload: bytes) -> bytes:
    return len(payload).to_bytes(3) + bytes([kind, flags])


def _framed(message: bytes) -> bytes:
    return len(message).to_bytes(GRPC_HEAD_BYTES) + message


# Protocol buffers.

VARINT = re.compile(rb"[\x80-\xff]*[\x00-\x7f]")
NUMBER, DOUBLE, BYTES, FLOAT = 0, 1, 2, 5
FIXED_SIZES = {DOUBLE: 8, FLOAT: 4}


def _message(fields: dict[int, int | bytes]) -> bytes:
    return b"".join(
        _varint(tag << 3 | NUMBER) + _varint(value)
        if isinstance(value, int)
        else _varint(tag << 3 | BYTES) + _varint(len(value)) + value
        for tag, value in fields.items()
    )


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    """The fields that are strings, messages or packed numbers."""
    while message:
        key, message = _take_number(message)
        if key & 7 in FIXED_SIZES:
            message = message[FIXED_SIZES[key & 7] :]
            continue
        number, message = _take_number(message)
        if key & 7 == BYTES:
            yield key >> 3, message[:number]
            message = message[number:]


def _take_number(data: bytes) -> tuple[int, bytes]:
    end = next(index for index, byte in enumerate(data, 1) if byte < 0x80)
    return _number(data[:end]), data[end:]


@cache
def _number(varint: bytes) -> int:
    return sum((byte & 0x7F) << 7 * index for index, byte in enumerate(varint))


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
