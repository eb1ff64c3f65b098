#include "data/fixture.h"

namespace planish {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;

class DetectionData : public DataTest {
 protected:
  DetectionData() { set_output({1, 7, 20}); }

  std::vector<double> pixels(size_t input = 0) const { return open()->feed(0)[input].to_doubles(); }
  std::vector<Object> objects(size_t index) const { return open()->annotations(index).at(0).objects; }
};

TEST_F(DetectionData, LetterboxesInTheMiddleOrTheCorner) {
  put("a.bmp", grey_bmp(10, 8, 4));
  set_input({1, 1, 4, 4});
  model.metadata.clear();
  options.preprocess = {.fit = "letterbox", .pixel_range = 255};
  EXPECT_THAT(pixels(), ElementsAre(114, 114, 114, 114, 10, 10, 10, 10, 10, 10, 10, 10, 114, 114, 114, 114));
  options.preprocess = {.preset = "yolox", .pad = 1};
  EXPECT_THAT(pixels(), ElementsAre(10, 10, 10, 10, 10, 10, 10, 10, 1, 1, 1, 1, 1, 1, 1, 1));
  options.preprocess = {.preset = "yolo", .fit = "stretch"};
  EXPECT_THAT(pixels(), testing::Each(testing::DoubleNear(10 / 255.0, 1e-6)));
}

TEST_F(DetectionData, SwapsChannelsBeforeTheMeanApplies) {
  put("a.bmp", grey_bmp(0, 2, 1).replace(54, 3, "\x1e\x14\x0a"));
  set_input({1, 3, 1, 2});
  model.metadata["planish.preprocess"] =
      R"({"version":1,"pixel_range":255,"mean":[3,2,1],"std":[1],"bgr":true})";
  EXPECT_THAT(pixels(), ElementsAre(27, -3, 18, -2, 9, -1));
  const Digest before = open()->fingerprint();
  options.preprocess.bgr = false;
  EXPECT_THAT(pixels(), ElementsAre(7, -3, 18, -2, 29, -1));
  EXPECT_NE(open()->fingerprint(), before);
  options.preprocess.std = {0.2};
  EXPECT_THAT(opening(), fails_with("--std", "[0, 255]"));
}

TEST_F(DetectionData, LimitsTheLongerSide) {
  put("a.bmp", grey_bmp(0, 30, 20));
  put("b.bmp", grey_bmp(0, 10, 30));
  set_input({1, 3, -1, -1});
  model.metadata["planish.preprocess"] = R"({"version":1,"resize":[8],"max_size":14,"mean":[0],"std":[1]})";
  EXPECT_THAT(open()->feed(0)[0].shape(), ElementsAre(1, 3, 8, 12));
  EXPECT_THAT(open()->feed(1)[0].shape(), ElementsAre(1, 3, 14, 5));
}

TEST_F(DetectionData, FillsAPixelMaskAndRefusesOtherInputs) {
  put("a.bmp", grey_bmp(0, 4, 8));
  model.inputs.insert(model.inputs.begin(), {"pixel_mask", {DType::int64, to_dims({-1, 1, -1})}});
  options.preprocess.fit = "letterbox";
  EXPECT_THAT(pixels(0), ElementsAre(0, 1, 1, 0));
  model.inputs[0].name = "sizes";
  EXPECT_THAT(opening(), fails_with("one input", "sizes"));
}

TEST_F(DetectionData, ReadsYoloLabelsHoweverTheImagesAreNamed) {
  put("images/val/a.b.bmp", grey_bmp(0, 8, 4));
  put("images/val/c.bmp");
  put("labels/val/a.b.txt",
      "\xef\xbb\xbf"
      "2 0.5 0.5 0.5 0.25\r\n\r\n1.0\t0 0 0.5 0 0.25 1 \r\n");
  const Path list = put("val.txt", "./images/val/a.b.bmp\n./images/val/c.bmp\n");
  for (const Path& source : {list, list.parent_path(), list.parent_path() / "images/val/"}) {
    options.source = source;
    EXPECT_THAT(objects(0), ElementsAre(FieldsAre(FieldsAre(2, 1.5, 6, 2.5), 2, false),
                                        FieldsAre(FieldsAre(0, 0, 4, 4), 1, false)));
    EXPECT_THAT(objects(1), ElementsAre());
  }
  const Digest before = open()->fingerprint();
  put("labels/val/c.txt", "0 0.5 0.5 1 1");
  EXPECT_NE(open()->fingerprint(), before);
  options.labels = false;
  EXPECT_FALSE(open()->has_labels());
}

TEST_F(DetectionData, NamesTheLineOfABadLabel) {
  put("images/a.bmp");
  model.metadata["names"] = R"({0: 'cat', 1: "it's"})";
  for (const auto& [line, cause] : {std::pair{"0 10 10 20 20", "fractions"},
                                    {"0 0,5 0,5 0,1 0,1", "decimal point"},
                                    {"0 .5 .5 .1", "4 numbers"},
                                    {"2 .5 .5 .1 .1", "has 2 classes"}}) {
    put("labels/a.txt", std::string("\n") + line);
    EXPECT_THAT(opening(), fails_with("line 2", "a.txt", cause));
  }
}

TEST_F(DetectionData, FindsACocoFileAmongTheImagesAndItsClassesByName) {
  put("a.bmp");
  model.metadata["names"] = "{0: 'dog', 1: 'Traffic_Light'}";
  const std::string start = R"({"categories":[{"id":0,"name":"all"},{"id":7,"name":"traffic light"}],
      "annotations":[{"image_id":"x","category_id":7,"bbox":[1,1,2,3],"iscrowd":true}],"images":[)";
  put("_annotations.coco.json", start + R"({"id":"x","file_name":"a.bmp"}]})");
  EXPECT_THAT(objects(0), ElementsAre(FieldsAre(FieldsAre(1, 1, 3, 4), 1, true)));
  put("_annotations.coco.json", start + R"({"id":"y","file_name":"a.bmp"}]})");
  EXPECT_THAT(opening(), fails_with("coco.json", "image \"x\""));
  put("_annotations.coco.json", start + R"({"id":"x","file_name":"b.bmp"}]})");
  EXPECT_THAT(opening(), fails_with("coco.json", "'b.bmp' is not beside it"));
  put("_annotations.coco.json", start);
  EXPECT_THAT(opening(), fails_with("coco.json", "parse error"));
}

TEST_F(DetectionData, MapsPixelsThroughACrop) {
  put("images/a.bmp", grey_bmp(0, 16, 8));
  put("labels/a.txt", "");
  options.preprocess.resize = 4;
  EXPECT_THAT(open()->annotations(0).at(0).frame,
              FieldsAre(FieldsAre(16, 4, 0.5, -2), FieldsAre(8, 4, 0.5, 0)));
}

TEST_F(DetectionData, ClassFoldersAreNoLabelsForADetector) {
  put("n01440764/a.bmp");
  model.metadata["planish.classes"] = R"({"version":1,"names":["cat","dog","bird"]})";
  EXPECT_FALSE(open()->has_labels());
  EXPECT_EQ(open()->listed_classes(), 3);
}

}  // namespace
}  // namespace planish
