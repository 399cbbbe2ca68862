"""Fine-tunes a pretrained ResNet on a folder with one subfolder of images for each class, under RandAugment.

pip install timm
python -m study.launch --config examples/fine_tune_images.toml --dataset FOLDER
"""

from torchvision.transforms import RandAugment

augment = RandAugment(num_ops=2, magnitude=7)
