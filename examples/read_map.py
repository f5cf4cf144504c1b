"""Prints the live marks of a map: ldmark show app --json | python3 read_map.py

Going through `ldmark show` checks that the map is not stale, and works for a binary map or an embedded table too.
"""

import json
import sys


def main() -> None:
    document = json.load(sys.stdin)
    if document["format"] != "ldmark" or document["version"] != 1:
        sys.exit("this is not an ldmark map of version 1")
    for mark in document["marks"]:
        if mark["status"] == "live":
            # Addresses are strings, because many JSON readers round 64-bit numbers.
            address = int(mark["address"], 16)
            print(f"{address:#x} {mark['name']} in {mark.get('function', '?')}")


if __name__ == "__main__":
    main()
