"""`maskdec push`: upload a model to the Hugging Face Hub."""

from collections.abc import Sequence

from maskdec_cli import command_parser


def main(argv: Sequence[str]) -> None:
    parser = command_parser("push")
    parser.epilog = (
        "It sends the weights, tokenizer, code and a model card, with the token of `hf auth login` or HF_TOKEN."
    )
    parser.add_argument("model", metavar="MODEL", help="a model's folder")
    parser.add_argument(
        "repo_id", metavar="REPO_ID", help="where to put it, as owner/name[@branch]; created if need be"
    )
    parser.add_argument("--private", action="store_true", help="create a private repository, and refuse a public one")
    parser.add_argument("--license", metavar="ID", help="the card's licence, such as mit or cc-by-4.0")
    parser.add_argument("--force", action="store_true", help="also replace files that maskdec did not write there")
    args = parser.parse_args(argv)

    from maskdec.hub.upload import push_model

    print(push_model(args.model, args.repo_id, private=args.private, license=args.license, force=args.force))
