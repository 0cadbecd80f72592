# For demonstrations and tests: it trains in seconds, from a random start.
backbone: {kind: timm, name: test_resnet, levels: 4}
head: {kind: pyramid, width: 32}
pretrained: false
