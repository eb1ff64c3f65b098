#include "data/fixture.h"

namespace planish {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

class Folders : public DataTest {
 protected:
  void put_classes(std::initializer_list<std::string> names) const {
    for (const std::string& name : names) put(name + "/1.bmp");
  }
  void put_numbered(int first, int last) const {
    for (int number = first; number <= last; ++number) put_classes({std::to_string(number)});
  }
};

TEST_F(Folders, SortedOrderCountsOnlyWithOneFolderAClass) {
  put_classes({"dog", "cat/indoor"});
  EXPECT_THAT(opening(), fails_with("data/cat'", "scores 3 while there are 2 folders", "--classes"));
  std::filesystem::create_directory(options.source / "cow");
  EXPECT_THAT(labels(), ElementsAre(0, 2));
  put_classes({"Zebra"});
  EXPECT_THAT(labels(), ElementsAre(0, 1, 2));
}

TEST_F(Folders, SplitsAreNotClasses) {
  put_classes({"train/a", "val/a", "test/a"});
  EXPECT_THAT(opening(), fails_with("data/test'", "pass one split"));
}

TEST_F(Folders, IdsAndNamesGiveIndices) {
  set_output({-1, 5, 1, 1});
  model.metadata["planish.classes"] = R"({"version":1, "ids":["n1","n2","n3","n4","n5"],
      "names":["crane","tench, Tinca tinca","crane","café","x"]})";
  put_classes({"Cafe\u0301", "Tinca_tinca", "n3"});
  EXPECT_THAT(labels(), ElementsAre(3, 1, 2));
  put_classes({"wolf"});
  EXPECT_THAT(opening(), fails_with("data/wolf'", "not an id, name or index"));
  put_classes({"crane"});
  EXPECT_THAT(opening(), fails_with("data/crane'", "class 0 or 2"));
  options.labels = false;
  EXPECT_THAT(labels(), IsEmpty());
}

TEST_F(Folders, ClassFileReplacesMetadata) {
  model.metadata["planish.classes"] = R"({"version":1,"names":["cat","dog","tench"]})";
  put_classes({"cat", "tench"});
  for (const char* text : {"\xef\xbb\xbftench\r\n\r\n dog\r\n\"cat\" ", "0: tench\n1: dog\n2: cat\n",
                           "n01440764\u00a0tench, Tinca tinca\nn02084071\nn02121620\tcat\n"}) {
    options.classes = put("classes.txt", text);
    EXPECT_THAT(labels(), ElementsAre(2, 0)) << text;
  }
  options.classes = put("classes.txt", "background\ntench\ndog\ncat\n");
  EXPECT_THAT(opening(), fails_with("classes.txt' lists 4 classes", "scores 3"));
}

TEST_F(Folders, NumbersAreIndices) {
  set_output({-1, 1000});
  put_classes({"217", "30", "007"});
  EXPECT_THAT(labels(), ElementsAre(7, 217, 30));
  put_classes({"1000"});
  EXPECT_THAT(opening(), fails_with("data/1000'", "out of range", "0 to 999"));
}

TEST_F(Folders, NumbersFromOneFollowTheirOrder) {
  put_numbered(1, 3);
  EXPECT_THAT(labels(), ElementsAre(0, 1, 2));
}

TEST_F(Folders, NumbersThatSortOtherwiseAsTextNeedAClassFile) {
  set_output({-1, 12});
  put_numbered(0, 11);
  EXPECT_THAT(opening(), fails_with("data/11' sorts before '2'", "--classes"));
  options.classes = put("classes.txt", "0\n1\n10\n11\n2\n3\n4\n5\n6\n7\n8\n9\n");
  EXPECT_THAT(labels(), ElementsAre(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11));
}

TEST_F(Folders, ImageBesideTheClassesHasNoLabel) {
  put_classes({"a", "b", "c"});
  put("loose.bmp");
  EXPECT_THAT(opening(), fails_with("loose.bmp' has no label"));
  set_output({-1, 21, 4, 4});
  EXPECT_THAT(labels(), IsEmpty());
}

TEST_F(Folders, LimitCoversEveryClass) {
  for (int index = 0; index < 9; ++index) put(fmt::format("a/{}.bmp", index));
  put_classes({"b", "c"});
  options.limit = 3;
  EXPECT_THAT(labels(), ElementsAre(0, 1, 2));
  EXPECT_EQ(open()->files().size(), 11);
}

class Lists : public DataTest {
 protected:
  Lists() {
    put("my cafés/a, b.bmp");
    put("c.bmp");
    model.metadata["planish.classes"] = R"({"version":1,"names":["cat","big dog","tench, Tinca tinca"]})";
  }
  void write(std::string_view text) { options.source = put("list.csv", text); }
};

TEST_F(Lists, SpellingsGiveTheSameSamples) {
  for (const char* text : {
           "\"my cafés/a, b.bmp\",2\nc.bmp,1",
           "\xef\xbb\xbfpath;label\r\n\r\nmy cafés\\a, b.bmp;2\r\n;\r\n./c.bmp ; 1.0\r\n",
           "Test set, 2024\n\nfile\tKlasse\nmy cafe\u0301s/a, b.bmp\ttench, Tinca tinca\nc.bmp\tBig_Dog\n",
           "path;label\n;#\nmy cafés/a, b.bmp;2.000e+00\nc.bmp;1E+00\n",
           "# image label\nmy cafés/a, b.bmp  tench\n# c.bmp 0\nc.bmp big dog\n",
           ",class,note,path\r0,2,\"two\rlines, \"\"quoted\"\"\",\"my cafés/a, b.bmp\"\r1,1,,c.bmp\r",
       }) {
    write(text);
    EXPECT_THAT(labels(), ElementsAre(2, 1)) << text;
    EXPECT_THAT(open()->describe(0), testing::EndsWith("my cafés/a, b.bmp"));
  }
}

TEST_F(Lists, LabelsAreOptional) {
  write("image\nmy cafés/a, b.bmp\nc.bmp\n");
  EXPECT_EQ(open()->size(), 2);
  EXPECT_THAT(labels(), IsEmpty());
}

TEST_F(Lists, FaultsNameTheLine) {
  using namespace std::string_view_literals;
  for (const auto& [text, cause] : std::initializer_list<std::pair<std::string_view, const char*>>{
           {"gone.jpg,0\nc.bmp,1\n", "line 1 of"},
           {"c.bmp 1\n\ngone.jpg 0\n", "line 3 of"},
           {"c.bmp,1\nc.bmp\n", "has no label"},
           {"c.bmp,3\n", "out of range"},
           {"c.bmp,-1\n", "negative"},
           {"c.bmp,1.5\n", "not an id, name or index"},
           {"c.bmp,1,2\n", "column 2 or 3"},
           {"path,label\nc.bmp,cat, big\n", "more cells than its header"},
           {"\xff\xfe-\0"sv, "save it as UTF-8"},
           {"path,label\n", "lists no images"},
           {"", "lists no images"},
       }) {
    write(text);
    EXPECT_THAT(opening(), fails_with("list.csv'", cause)) << text;
  }
}

TEST_F(Lists, NumberThatIsAlsoANameIsAmbiguous) {
  model.metadata["planish.classes"] = R"({"version":1,"names":["1","2","3"]})";
  write("c.bmp,1\n");
  EXPECT_THAT(opening(), fails_with("both an index and the name of class 0"));
  options.classes = put("classes.txt", "1\n2\n3\n");
  EXPECT_THAT(labels(), ElementsAre(0));
}

}  // namespace
}  // namespace planish
