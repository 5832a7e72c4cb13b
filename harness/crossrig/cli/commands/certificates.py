"""`crossrig certificates`"""

import argparse
import json
import shlex
from pathlib import Path

from crossrig_devices.errors import InputError

HELP = "make a lab's TLS certificates: an authority, one for each agent, and clients'"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(trailing="hosts")
    parser.add_argument(
        "folder", type=Path, metavar="FOLDER", help="where they go; what is there already is kept"
    )
    parser.add_argument(
        "hosts",
        nargs="*",
        default=[],
        metavar="HOST",
        help="an agent's name or IP address, as clients write it (default: localhost)",
    )
    parser.add_argument(
        "--client",
        action="append",
        metavar="NAME",
        help="a client for mutual TLS; may be repeated (default: one, named default)",
    )
    parser.add_argument(
        "--etcd",
        action="append",
        default=[],
        metavar="HOST",
        help="an etcd server's name or IP address; may be repeated",
    )
    parser.add_argument("--days", type=int, help="how long they are valid (default: 825)")


def run(args: argparse.Namespace) -> int:
    from crossrig.lab import certificates

    hosts, clients = args.hosts or ["localhost"], args.client or ["default"]
    days = certificates.DAYS if args.days is None else args.days
    if not 1 <= days <= certificates.AUTHORITY_DAYS:
        raise InputError(f"--days must be from 1 to {certificates.AUTHORITY_DAYS}")
    for host in (*hosts, *args.etcd):
        certificates.check_host(host)
    for name in clients:
        certificates.check_client(name)
    authority = certificates.Authority(args.folder.absolute())
    agents = {host: authority.for_agent(host, days) for host in hosts}
    users = {name: authority.for_client(name, days) for name in clients}
    ca = authority.files.certificate
    for host, pair in agents.items():
        flags = ["--tls-cert", pair.certificate, "--tls-key", pair.key, "--tls-client-ca", ca]
        print(f"Flags for the agent on {host}:\n  {shlex.join(map(str, flags))}\n")
    for host in args.etcd:
        pair = authority.for_etcd(host, days)
        flags = ["--cert-file", pair.certificate, "--key-file", pair.key, "--trusted-ca-file", ca]
        print(f"Flags for etcd on {host}:\n  {shlex.join(map(str, flags))} --client-cert-auth\n")
    for name, pair in users.items():
        print(f"Lab-file keys for the client {name}:")
        for key, path in (("tls_ca", ca), ("tls_cert", pair.certificate), ("tls_key", pair.key)):
            print(f"  {key} = {json.dumps(str(path), ensure_ascii=False)}")
        print()
    print(f"Keep {authority.files.key} off the devices: whoever has it can make certificates.")
    return 0
