"""Logistic regression by gradient descent on Fisher's iris dataset, classifying virginica against the rest.

usage: python docs/examples/iris.py [OUTPUT_DIRECTORY]
"""

import sys
from pathlib import Path

import numpy as np
from sklearn.datasets import load_iris

from churnlab.core.filesystem import write_text
from churnlab.data.parallel import BatchCollection
from churnlab.evaluation.plot_data import CostPoint
from churnlab.model.design_matrix import DesignSlice
from churnlab.model.loss import LogisticObjective, sigmoid
from churnlab.model.newton import fit_matrix
from churnlab.model.solvers import run_gradient_descent
from churnlab.report.figures.performance_plots import plot_cost_curve
from churnlab.report.style import BLUE, GREY, RED, TEXT_COLOR, create_axes, to_svg, use_report_style

PLOT_EPOCH_STRIDE = 500  # gives 200 points, enough for a smooth cost curve


def plot_sigmoid_and_linear_fit(sepal_length, is_virginica, coefficients):
    """Return a plot of the logistic fit, with `coefficients` (intercept, slope), and of a least-squares line."""
    axes, x = create_axes(), np.linspace(4, 8.2, 100)
    axes.scatter(sepal_length, is_virginica, s=14, color=TEXT_COLOR, alpha=0.25, linewidths=0)
    axes.plot(x, np.polyval(np.polyfit(sepal_length, is_virginica, 1), x), "--", color=RED, label="Straight line")
    axes.plot(x, sigmoid(coefficients[0] + coefficients[1] * x), color=BLUE, label="Sigmoid")
    axes.set(xlabel="Sepal length, cm", ylabel="Probability of virginica")
    axes.legend(loc="center left")
    return axes


def plot_decision_boundary(petals, is_virginica):
    """Return a plot of the decision boundary of a model fitted to `petals`, shape (2, flower_count)."""
    intercept, length_coefficient, width_coefficient = fit_matrix(petals, is_virginica, C=1.0).coefficients
    axes, x = create_axes(), np.array([1, 7])
    axes.scatter(*petals[:, is_virginica == 0], s=14, color=GREY, label="Other species")
    axes.scatter(*petals[:, is_virginica == 1], s=16, color=BLUE, marker="^", label="Virginica")
    axes.plot(x, -(intercept + length_coefficient * x) / width_coefficient, color=RED, label="Probability 0.5")
    axes.set(xlabel="Petal length, cm", ylabel="Petal width, cm", ylim=(0, 2.7))
    axes.legend(loc="upper left")
    return axes


def main(output_directory):
    iris = load_iris()
    sepal_length, is_virginica = iris.data[:, 0].copy(), (iris.target == 2).astype(int)
    objective = LogisticObjective(
        BatchCollection.from_memory([DesignSlice(sepal_length[None], is_virginica)], len(sepal_length)), C=np.inf
    )
    solution = run_gradient_descent(objective, np.array([-1.2, 0.28]), learning_rate=0.01, epochs=100_000)
    intercept, slope = solution.coefficients
    print(f"intercept {intercept:.4f}")
    print(f"coefficient {slope:.4f}")
    print(f"accuracy {np.mean((intercept + slope * sepal_length >= 0) == is_virginica):.2f}")
    optimum = fit_matrix(sepal_length[None], is_virginica, C=np.inf).coefficients
    print(f"converged: {solution.converged}; Newton's method finds {optimum[0]:.4f}, {optimum[1]:.4f}")

    epochs = range(0, len(solution.costs), PLOT_EPOCH_STRIDE)
    costs = [CostPoint(epoch, solution.costs[epoch]) for epoch in epochs]
    petals = iris.data[:, 2:].T  # shape (2, flower_count): length and width
    with use_report_style():
        write_text(
            output_directory / "iris_sigmoid.svg",
            to_svg(plot_sigmoid_and_linear_fit(sepal_length, is_virginica, solution.coefficients)),
        )
        write_text(output_directory / "iris_cost.svg", to_svg(plot_cost_curve(costs, "Epoch")))
        write_text(output_directory / "iris_boundary.svg", to_svg(plot_decision_boundary(petals, is_virginica)))


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1] / "images")
