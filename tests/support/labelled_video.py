"""Synthetic video with its ground truth."""

from support import synthetic_video


def write_labelled_video(path, label, sprite, seconds=24):
    lines = ["frame,object,label,x,y,w,h"]

    def act(image, time):
        for start in range(1, seconds, 3):
            if 0 < (x := 110 * (time - start)) < synthetic_video.WIDTH:
                box = synthetic_video.draw_sprite(image, sprite, x, 170 + 40 * (start % 4))
                lines.append(",".join(map(str, (round(time * 5), start, label, *box))))

    synthetic_video.write_video(path, synthetic_video.render_images(act, seconds))
    path.with_suffix(".csv").write_text("\n".join(lines))
    return path
