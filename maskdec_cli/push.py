"""`maskdec push`: upload a model to the Hugging Face Hub."""

from collections.abc import Sequence

from maskdec_cli import command_parser


def main(argv: Sequence[str]) -> None:
    parser = command_parser("push")
    parser.epilog = (
        "It sends the weights, tokenizer, code and a model card, with the token of `hf auth login` or HF_TOKEN."
    )
    parser.add_argument("model", metavar="MODEL", help="a model's folder")
    parser.add_argument("repo_id", metavar="REPO_ID", help="where to put it, as owner/name; it is created if need be")
    parser.add_argument("--private", action="store_true", help="create a private repository, and refuse a public one")
    args = parser.parse_args(argv)

    from maskdec.hub.upload import push_model

    print(push_model(args.model, args.repo_id, private=args.private))
