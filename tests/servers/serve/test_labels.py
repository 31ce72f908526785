import imagepipeline
from tests.support import collages
from tests.support.serving import serving


def test_a_model_of_several_labels_is_served_and_each_label_counted(tmp_path):
    imagepipeline.run(collages.write_job(tmp_path), store=tmp_path / "store")
    new = collages.write_collages(tmp_path / "new", range(1000, 1008))
    with serving(tmp_path, "tiny", "--store", tmp_path / "store") as server:
        answers = server.predict(*(file.read_bytes() for file in new))["predictions"]
        assert [tuple(sorted(each["labels"])) for each in answers] == list(new.values())
        assert server.metric("imagepipeline_predictions_total") == 3 * 4 + 1
