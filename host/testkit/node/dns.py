"""The node's DNS server. It knows the cluster IP of each NAME.NAMESPACE.svc.cluster.local, and forwards nothing.

Usage: dns.py ADDRESS    (in the node's folder)
"""

import json
import socket
import ssl
import struct
import sys
import urllib.request

HEADER_LENGTH = 12
TYPE_A = b"\0\1"
FOUND = 0x8580
NO_SUCH_NAME = 0x8583
# A pointer to the name in the question, type A, class IN, 5 s to live, and 4 bytes of address to follow.
ANSWER = struct.pack(">HHHIH", 0xC00C, 1, 1, 5, 4)


def cluster_ip(labels: list[str], api_server: str, tls: ssl.SSLContext) -> bytes | None:
    if labels[2:] != ["svc", "cluster", "local"]:
        return None
    url = f"https://{api_server}:6443/api/v1/namespaces/{labels[1]}/services/{labels[0]}"
    try:
        with urllib.request.urlopen(url, context=tls, timeout=2) as reply:
            return socket.inet_aton(json.load(reply)["spec"]["clusterIP"])
    except OSError:
        return None


def reply_to(query: bytes, api_server: str, tls: ssl.SSLContext) -> bytes:
    labels = []
    at = HEADER_LENGTH
    while length := query[at]:
        labels.append(query[at + 1 : at + 1 + length].decode().lower())
        at += length + 1
    address = cluster_ip(labels, api_server, tls)
    answer = ANSWER + address if address and query[at + 1 : at + 3] == TYPE_A else b""
    header = query[:2] + struct.pack(">5H", FOUND if address else NO_SUCH_NAME, 1, bool(answer), 0, 0)
    return header + query[HEADER_LENGTH : at + 5] + answer


def main(address: str) -> None:
    tls = ssl.create_default_context(cafile="ca.crt")
    tls.load_cert_chain("admin.crt", "admin.key")
    server = socket.socket(type=socket.SOCK_DGRAM)
    server.bind((address, 53))
    while True:
        query, client = server.recvfrom(512)
        server.sendto(reply_to(query, address, tls), client)


if __name__ == "__main__":
    main(sys.argv[1])
