"""Learn custom labels from DIRECTORY/LABEL/*.jpg: python learn_crops.py DIRECTORY"""

import random
import sys
from pathlib import Path

import cv2

import scenewise

files = sorted(Path(sys.argv[1]).glob("*/*.jpg"))
random.Random(0).shuffle(files)
model, correct_count = scenewise.CropClassifier(pretrained=False), 0
for file in files:
    crop, label = cv2.imread(str(file), cv2.IMREAD_COLOR_RGB), file.parent.name
    if crop is None:
        sys.exit(f"{file} is not a readable image")
    correct_count += model.predict_one(crop) == label  # test on each crop before training on it
    model.learn_one(crop, label)
print(f"{correct_count} of {len(files)} correct")
