"""The logits behind a classifier's output. Unlike probabilities, they keep a gradient when it saturates."""

from typing import Any

from common.backend import keras, tf
from common.console import print_message
from common.errors import InputError
from common.xai.inputs import find_index
from common.xai.recording import find_downstream, find_sources

_ACTIVATIONS = {"Softmax", "LogSoftmax", "Sigmoid"}
# The operations allowed between the last activation and the output: casts, reshapes, or a mean of several heads.
_LINEAR = {"Identity", "Cast", "Reshape", "Squeeze", "AddV2", "AddN", "Mul", "RealDiv", "Pack", "Mean", "Sum"}


def select_output(model: keras.Model, images: tf.Tensor, outputs: Any, selection: int | str | None) -> tf.Tensor:
    """Select the output to explain.

    Args:
        model: The model, for the names of its outputs.
        images: The traced image batch.
        outputs: What the model returned.
        selection: An output's index or name. None takes the only output that can be class scores.

    Returns:
        The output tensor.
    """
    paths, tensors = zip(*keras.tree.flatten_with_path(outputs), strict=True)
    names = ["/".join(map(str, path)) for path in paths]
    if not isinstance(outputs, dict) and len(getattr(model, "output_names", None) or ()) == len(names):
        names = list(model.output_names)
    if selection is not None or len(tensors) == 1:
        return tensors[find_index("output", selection or 0, names)]
    indices = [index for index, tensor in enumerate(tensors) if _has_score_shape(tensor)]
    indices = [index for index in indices if _find_last_activations(images, tensors[index])] or indices
    if len(indices) != 1:
        raise InputError(f"The model has the outputs {names}. Select the class scores with output=.")
    print_message(f"Explaining the output {names[indices[0]]!r} of {names}. output= selects another.")
    return tensors[indices[0]]


def compute_class_scores(images: tf.Tensor, output: tf.Tensor, targets: tf.Tensor) -> dict[str, tf.Tensor]:
    """Add the probabilities, and the scores to differentiate, to a traced graph.

    Args:
        images: The traced image batch.
        output: The classifier's output: probabilities or logits. A single unit counts as two classes.
        targets: A class index for each image.

    Returns:
        "probabilities", of shape (n, classes), and the target's score, (n,), for each value of the option `score`.
    """
    width = output.shape[1:].num_elements()
    if not _has_score_shape(output):
        raise InputError(f"The model's output must have one score per class; got shape {output.shape}.")

    def flatten_scores(tensor: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.reshape(tensor, (-1, width)), tf.float32)

    heads, scores = _find_last_activations(images, output), flatten_scores(output)
    activation = heads[0].op.type if heads else None
    logits = flatten_scores(heads[0].op.inputs[0]) if heads else scores
    if len(heads) > 1:  # an average of classifiers inside one model: each keeps the weight that it has there
        weights = [tf.stop_gradient(flatten_scores(weight)) for weight in tf.gradients(output, heads)]
        logits = tf.add_n([w * flatten_scores(head.op.inputs[0]) for w, head in zip(weights, heads, strict=True)])

    other_total = other_mean = 0.0  # of the other classes' logits, where classes compete
    if width == 1:
        positive = scores if heads else tf.sigmoid(logits)
        probabilities = tf.concat([1 - positive, positive], axis=1)
        logit = tf.where(tf.equal(targets, 1), logits[:, 0], -logits[:, 0])
    else:
        probabilities = scores if activation in ("Softmax", "Sigmoid") else tf.nn.softmax(scores)
        is_target = tf.one_hot(targets, width, True, False)
        logit = tf.reduce_sum(tf.where(is_target, logits, 0.0), axis=1)
        if activation != "Sigmoid":
            other_total = tf.reduce_logsumexp(tf.where(is_target, -1e30, logits), axis=1)
            other_mean = (tf.reduce_sum(logits, axis=1) - logit) / (width - 1)
    return {"probabilities": probabilities, "logit": logit, "log-odds": logit - other_total, "lead": logit - other_mean}


def _has_score_shape(output: tf.Tensor) -> bool:
    width = output.shape[1:].num_elements()
    return width is not None and (output.shape.rank <= 2 or width == output.shape[-1])


def _find_last_activations(images: tf.Tensor, output: tf.Tensor) -> list[tf.Tensor]:
    """Return the softmax or sigmoid that ends each head; none if `output` holds logits."""
    dependent_names = find_downstream([images], lambda tensor: tensor.dtype.is_floating)
    ends = [t for t in find_sources([output], lambda t: t.op.type not in _LINEAR) if t.name in dependent_names]
    width = output.shape[1:].num_elements()
    return ends if all(end.op.type in _ACTIVATIONS and end.shape[1:].num_elements() == width for end in ends) else []
