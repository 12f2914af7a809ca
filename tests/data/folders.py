"""Small data sets, written as the labelling tools write them."""

import io
import json

from PIL import Image

from feddet.config.model import Config

GTSRB_HEADER = "Filename;Width;Height;Roi.X1;Roi.Y1;Roi.X2;Roi.Y2;ClassId\n"
TENSORFLOW_HEADER = "filename,width,height,class,xmin,ymin,xmax,ymax\n"
OPEN_IMAGES_HEADER = "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsGroupOf\n"


def encoded(image, format="PNG", orientation=None, **options):
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    stream = io.BytesIO()
    image.save(stream, format, **options)
    return stream.getvalue()


IMAGE = encoded(Image.new("RGB", (200, 100)))


def write(root, files):
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def kitti(name, box=(20, 10, 60, 50)):
    return f"{name} 0.00 0 -1.57 {' '.join(map(str, box))} 2.85 2.63 12.34 0.47 1.49 69.44 -1.56\n"


def kitti_frames(frames, prefix=""):
    """`frames` maps a path such as `val/a` to the classes of its objects."""
    files = {}
    for stem, names in frames.items():
        files[f"{prefix}{stem}.png"] = IMAGE
        boxes = (kitti(name, (20 + index, 10, 60, 50)) for index, name in enumerate(names))
        files[f"{prefix}{stem}.txt"] = "".join(boxes)
    return files


def voc(name="cone", box=(20, 10, 60, 50), size=(200, 100), filename="a.png"):
    corners = zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
    return (
        f"<annotation>\n<filename>{filename}</filename>\n<path>C:\\Users\\x\\{filename}</path>\n"
        f"<size><width>{size[0]}</width><height>{size[1]}</height></size>\n"
        f"<object><name>{name}</name>\n<bndbox>"
        f"{''.join(f'<{tag}>{value}</{tag}>' for tag, value in corners)}</bndbox></object>\n"
        "</annotation>"
    )


def coco(file_name="a.png", categories=({"id": 7, "name": "cone"},), **annotation):
    box = {"id": 1, "image_id": 3, "category_id": 7, "bbox": [20, 10, 40, 40]} | annotation
    image = {"id": 3, "file_name": file_name, "width": 200, "height": 100}
    return json.dumps({"images": [image], "annotations": [box], "categories": categories})


def cvat(shapes='<box label="cone" xtl="20" ytl="10" xbr="60" ybr="50"/>', more="", meta=""):
    image = f'<image id="0" name="a.png" width="200" height="100" {more}>\n{shapes}\n</image>'
    return f"<annotations>\n<version>1.1</version><meta>{meta}</meta>\n{image}\n</annotations>"


def labelme(*shapes, **document):
    box = {"label": "cone", "points": [[60, 10], [20, 50]], "shape_type": "rectangle"}
    image = {"imagePath": "a.png", "imageData": None, "imageWidth": 200, "imageHeight": 100}
    return json.dumps({"shapes": [box | shape for shape in shapes or [{}]]} | image | document)


def label_studio_result(**value):
    box = {"x": 10, "y": 10, "width": 20, "height": 40, "rectanglelabels": ["cone"]}
    size = {"original_width": 200, "original_height": 100}
    return {"id": "r1", "from_name": "label", "to_name": "image", **size, "value": box | value}


def label_studio(*annotations, image="/data/upload/3/0a1b2c3d-a.png", **value):
    annotations = annotations or [{"result": [label_studio_result(**value)]}]
    return json.dumps([{"id": 1, "data": {"image": image}, "annotations": annotations}])


def bdd_labels(**label):
    box = {"category": "cone", "box2d": {"x1": 20, "y1": 10, "x2": 60, "y2": 50}}
    return [box | label, {"category": "lane", "poly2d": [{"vertices": [[1, 2], [3, 4]]}]}]


def config(path, scheme="iid", clients=None, *, by="auto", classes=None, seed=0, **more):
    partition = {key: more.pop(key) for key in ("alpha", "pattern") if key in more}
    return Config(
        seed=seed,
        classes=classes,
        data={"path": path, **more},
        partition={"scheme": scheme, "clients": clients, **partition},
        scoring={"by": by},
    )
