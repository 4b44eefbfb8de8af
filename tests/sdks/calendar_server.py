"""An MCP server with one tool, on standard input and output."""

import json
import sys
from typing import Any

DAY = {"type": "string", "description": "The day of the booking."}
TOOL = {
    "name": "book_room",
    "description": "Books a meeting room.",
    "inputSchema": {"type": "object", "properties": {"day": DAY}, "required": ["day"]},
}


def answer(method: str, params: dict[str, Any]) -> dict[str, Any]:
    match method:
        case "initialize":
            info = {"name": "calendar", "version": "1"}
            version = params["protocolVersion"]
            return {"result": {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": info}}
        case "tools/list":
            return {"result": {"tools": [TOOL]}}
        case "tools/call":
            return {"result": {"content": [{"type": "text", "text": f"Room 7 on {params['arguments']['day']}."}]}}
    return {"error": {"code": -32601, "message": "Method not found"}}


def main() -> None:
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            reply = answer(request["method"], request.get("params", {}))
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)


if __name__ == "__main__":
    main()
