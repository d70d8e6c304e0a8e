import contextlib
import sys
import webbrowser
from collections.abc import Sequence
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from maskdec_cli import MODEL_HELP, command_parser


def main(argv: Sequence[str]) -> None:
    parser = command_parser("playground")
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("folder", metavar="DIR", type=Path, help="where to write index.html")
    parser.add_argument("--example", metavar="TEXT", help="the input that the page opens with")
    parser.add_argument("--offline", action="store_true", help="put ONNX Runtime into the page, which needs npm")
    parser.add_argument("--serve", action="store_true", help="serve the site to this machine, and open it")
    args = parser.parse_args(argv)

    from maskdec.inspection.playground import write_playground
    from maskdec.loading import load_model

    print(write_playground(*load_model(args.model), args.folder, example=args.example, offline=args.offline))
    if args.serve:
        with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=args.folder)) as server:
            print(address := f"http://127.0.0.1:{server.server_port}/", flush=True)
            print("Press Ctrl-C to stop.", file=sys.stderr)
            webbrowser.open(address)
            with contextlib.suppress(KeyboardInterrupt):
                server.serve_forever()
