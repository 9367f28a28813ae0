"""The photographs that a published dataset has twice, cropped or scaled in two ways.

The harness's own search found them, and `benchmarks/copies.py` checks that it still does. Listing
them spares every user that search. Each pair is two hashes of names.
"""

from collections.abc import Mapping

from fbpbench_datasets.ids import name_hash

SCUT = """
058f432b:89cb20d8 06f8f61e:7b639717 0744c6b0:17da2078 08ed3468:c00ce8bd 0bee5031:ce89fa89
2525c2a3:7979563c 33a0a34e:8d0d1178 36ee1402:cb31cac5 3c2330ef:eb696f1c 3caff6b1:f41cb390
3f4582bb:2eb96ee1 4a75611c:1881eddf 4cab6c64:1da1988e 4dd4736e:e55c96e6 4ec9f43a:3c1955b3
5430090b:e7f7e74c 582e38f9:56817806 5cbea01f:1753ebd3 623430c3:33d2cec1 62dc9314:7495ea4f
63d03947:f15f1e5a 6722cd61:234e7766 674c4760:f8e99342 6ca436b4:367b943e 6e2baa95:8a241d87
6ff5fbc9:83e21a80 711bba35:3b7a6fd6 731d24b2:6a2cf81b 7395eea5:daece1ab 743610c6:c9ad3ac2
779a2e21:8228d6cf 7eae962a:537cc3c5 7ff71e94:d6ae3aba 8db9afc8:28991d08 9e75d3dd:c761e502
aecd25ad:98791906 bafc5b95:50fdd45e c3b3986a:0eae2d37 c5d84052:75db72a3 c88239e4:c0d481a0
d612e430:a414e4ae e7e64a45:5d7bfe10 ee32f64d:d64e72bc f0ddeb0d:1986cc5b f31e99ba:d40c6593
"""
MEBEAUTY = """
0c7b9574:a603338b 16f12e23:12a8e93a 275e2994:db310a61 2a11e36f:7e9bf70f 3346f3a3:36971a66
47b99d38:3d47910f 4b2357aa:5b70ecfe 566575cf:380b6d5a 59df159d:c8435623 5adca031:c593b9fe
954a0150:2de02739 9737443d:23c56fdf a8888ee9:fda9a329 b1e2525b:fe4962c3 cad5a3ea:ea0a370b
cfb7fd18:8fa41b73 d070b499:710db9de d4bf15cf:abaa6ec7 dddd2136:6e387c81 e49eeb1a:7e70ef7c
f31f653d:ab21920b
"""


def listed_copies(listing: str, ids: Mapping[str, str]) -> list[tuple[str, str]]:
    """`ids` has each sample's id, by the name that was hashed."""
    known = {name_hash(name): sample for name, sample in ids.items()}
    pairs = (pair.split(":") for pair in listing.split())
    return [(known[a], known[b]) for a, b in pairs if a in known and b in known]
