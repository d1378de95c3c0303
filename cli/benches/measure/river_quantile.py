"""Online quantile regression in river: EXAMPLES OUTPUT QUANTILE RATE. Writes a line for each example."""

import sys

from river import linear_model, optim


def main(examples: str, output: str, quantile: str, rate: str) -> None:
    model = linear_model.LinearRegression(
        optimizer=optim.AdaGrad(float(rate)), loss=optim.losses.Quantile(float(quantile)), intercept_lr=0
    )
    with open(examples) as lines, open(output, "w") as margins:
        for line in lines:
            label, pairs = line.split("|")
            features = {name: float(value) for name, value in (pair.split(":") for pair in pairs.split())}
            if label:
                model.learn_one(features, float(label))
            print("" if label else model.predict_one(features), file=margins)


if __name__ == "__main__":
    main(*sys.argv[1:])
