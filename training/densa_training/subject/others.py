"""Make pictures that are not a mammogram, in more kinds than the few real ones at hand.

Most are given an outline that passes the geometric checks, so that the network must look inside.
"""

import cv2
import numpy as np
from numpy.random import Generator

from densa_training.subject.devices import clouds, ellipse_radius
from densa_worker.imaging.breast import Mask, resized
from densa_worker.imaging.pictures import Picture


def other_picture(radiograph: Picture, breast: Picture, mask: Mask, random: Generator) -> Picture:
    """One picture, made from a real radiograph, from a real breast and its mask, or drawn."""
    kind = random.random()
    if kind < 0.25:
        whole = _part(radiograph, random.uniform(0.6, 1), random)
        return whole.max() - whole if random.random() < 0.15 else whole
    if kind < 0.33:
        return breast.max() - breast
    if kind < 0.38:
        rows, columns = np.nonzero(mask)
        row, half = int(np.median(rows)), int(columns.max() * random.uniform(0.25, 0.4))
        patch = breast[max(0, row - half) : row + half, : int(1.6 * half)]
        return np.pad(patch, ((half, half), (0, half)))
    outline = _outline(mask, random)
    if kind < 0.55:
        content = resized(_part(radiograph, random.uniform(0.4, 0.9), random), *mask.shape)
        content = content + random.uniform(0.05, 0.4)
    elif kind < 0.7:
        content = _bones(outline, random)
        if random.random() < 0.5:
            content += resized(_part(radiograph, 0.6, random), *mask.shape) * random.uniform(0.2, 1)
    elif kind < 0.94:
        content = _organs(outline, radiograph, random)
    else:
        content = _phantom(outline, random)
    depth = cv2.distanceTransform(outline, cv2.DIST_L2, 3)
    thickness = np.sqrt(np.clip(depth / random.uniform(1, 25), 0, 1))
    noise = random.normal(0, random.uniform(0.002, 0.025), mask.shape)
    return (content + noise) * thickness


def _part(picture: Picture, share: float, random: Generator) -> Picture:
    rows, columns = (int(n * share * random.uniform(0.7, 1)) for n in picture.shape)
    top, left = random.integers(np.subtract(picture.shape, (rows, columns)) + 1)
    return np.rot90(picture[top : top + rows, left : left + columns], int(random.integers(4)))


def _outline(breast: Mask, random: Generator) -> Mask:
    """A breast's own outline, or a rounded shape that may reach the picture's edges."""
    if random.random() < 0.35:
        return breast
    rows, columns = breast.shape
    centre = random.uniform(0, 0.4) * columns, random.uniform(0.3, 0.7) * rows
    axes = random.uniform(0.35, 0.7) * columns, random.uniform(0.35, 1) * rows
    radius = ellipse_radius(breast.shape, centre, axes, random.uniform(-0.4, 0.4))
    bumps = random.uniform(0, 0.12) * clouds(breast.shape, rows / 4, random)
    return (radius + bumps < 1).astype(np.uint8)


def _places(outline: Mask, count: int, random: Generator) -> list[tuple[float, float]]:
    return [(x, y) for y, x in random.choice(np.argwhere(outline), count)]


def _bones(outline: Mask, random: Generator) -> Picture:
    """Soft tissue with long or short bones, each brightest at its cortex."""
    shape, rows = outline.shape, len(outline)
    picture = random.uniform(0.2, 0.5) + 0.03 * clouds(shape, rows / 3, random)
    count, direction = int(random.integers(1, 9)), random.normal(0, 0.6)
    for centre in _places(outline, count, random):
        size = rows / np.sqrt(count)
        axes = random.uniform(0.05, 0.14) * size, random.uniform(0.15, 0.9) * size
        radius = ellipse_radius(shape, centre, axes, direction + random.normal(0, 0.25))
        radius += 0.08 * clouds(shape, size / 5, random)
        outer = np.sqrt(np.clip(1 - radius**2, 0, 1))
        marrow = np.sqrt(np.clip(random.uniform(0.3, 0.85) - radius**2, 0, 1))
        texture = 1 + random.uniform(0, 0.12) * clouds(shape, 3, random)
        picture += random.uniform(0.4, 0.9) * (outer - random.uniform(0.4, 0.9) * marrow) * texture
    return picture


def _organs(outline: Mask, radiograph: Picture, random: Generator) -> Picture:
    """A slice of CT, MR or ultrasound: sharply bounded regions, each of its own grey."""
    shape, rows = outline.shape, len(outline)
    picture = np.full(shape, random.uniform(0.25, 0.6), np.float32)
    count = int(random.integers(6, 50))
    sizes = np.sort(np.exp(random.uniform(np.log(0.012), np.log(0.22), count)))[::-1] * rows
    bumps = random.uniform(0.05, 0.35) * clouds(shape, rows / random.uniform(8, 25), random)
    texture = resized(_part(radiograph, random.uniform(0.4, 1), random), *shape)
    for centre, size in zip(_places(outline, count, random), sizes, strict=True):
        axes = size * random.uniform(0.4, 1), size * random.uniform(1, 1.6)
        radius = ellipse_radius(shape, centre, axes, random.uniform(0, 3)) + bumps
        if random.random() < 0.4:  # a capsule, or the fat between organs
            picture[radius < 1 + random.uniform(1, 4) / size] = random.uniform(0, 1)
        grey = random.uniform(0, 0.9) + random.uniform(0, 0.5) * (texture - texture.mean())
        picture = np.where(radius < 1, np.maximum(grey, 0.03), picture)
    if random.random() < 0.5:  # the skull, or fat under the skin
        rim = cv2.distanceTransform(outline, cv2.DIST_L2, 3) < random.uniform(0.02, 0.07) * rows
        picture[rim] = random.uniform(0.7, 1)
    strength = random.uniform(0, 0.7) * random.random()
    speckle = np.exp(strength * clouds(shape, random.uniform(1.5, 5), random))
    return np.asarray(cv2.GaussianBlur(picture * speckle, (0, 0), random.uniform(0.4, 1.3)))


def _phantom(outline: Mask, random: Generator) -> Picture:
    """An even block with a grid of discs."""
    picture = np.full(outline.shape, 0.5, np.float32)
    step = int(random.uniform(0.08, 0.2) * len(outline))
    radius, level = int(step * random.uniform(0.12, 0.35)), random.uniform(0.55, 0.9)
    ((x, y),) = _places(outline, 1, random)
    for row, column in np.ndindex(*random.integers(2, 6, 2)):
        centre = int(x / 3 + column * step), int((y + len(outline)) / 4 + row * step)
        cv2.circle(picture, centre, radius, (level,), cv2.FILLED)
    return picture
