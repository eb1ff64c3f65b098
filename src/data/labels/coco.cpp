#include "data/labels/coco.h"

#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "data/classes.h"
#include "data/text.h"

namespace planish {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

struct Record {
  json image_id;
  Object object;
};

Record read_record(const json& annotation) {
  const auto [x, y, width, height] = annotation.at("bbox").get<std::array<double, 4>>();
  if (width < 0 || height < 0) fail("the box {} has a negative size", annotation["bbox"].dump());
  const json crowd = annotation.value("iscrowd", json());
  return {annotation.at("image_id"),
          {{x, y, x + width, y + height},
           annotation.at("category_id").get<int64_t>(),
           crowd == 1 || crowd == true}};
}

Path portable_name(const json& image) {
  auto name = image.at("file_name").get<std::string>();
  std::ranges::replace(name, '\\', '/');
  return name;
}

// Beside the file, or where COCO itself has them: annotations/instances_val2017.json and val2017.
Path find_image_folder(const Path& file, const Path& first_image) {
  const std::string stem = file.stem().string();
  const std::string split = stem.substr(stem.rfind('_') + 1);
  for (const Path& root : {file.parent_path(), (file.parent_path() / "..").lexically_normal()}) {
    for (const Path& folder : {root / split, root / "images" / split, root, root / "images", root / "data"}) {
      std::error_code error;
      if (fs::is_regular_file(folder / first_image, error)) return folder;
    }
  }
  fail("its image '{}' is not beside it, nor in a folder 'images' or '{}' there or one level up",
       first_image.string(), split);
}

CocoFile parse_coco(const Path& path, const std::string& text) {
  // Entries are taken as they come, since outlines would fill gigabytes as a document. Leaving any in a long
  // array would make this parser quadratic.
  std::vector<Record> records;
  std::vector<json> listed;
  std::vector<json> categories;
  std::string section;
  const json rest = json::parse(text, [&](int depth, json::parse_event_t event, json& parsed) {
    if (event == json::parse_event_t::key && depth == 1) section = parsed.get<std::string>();
    if (event != json::parse_event_t::object_end || depth > 2) return true;
    if (depth == 2 && section == "annotations") records.push_back(read_record(parsed));
    if (depth == 2 && section == "images") listed.push_back(parsed);
    if (depth == 2 && section == "categories") categories.push_back(parsed);
    return false;
  });
  if (listed.empty()) fail("it lists no \"images\"");

  CocoFile coco{path};
  for (const json& category : categories)
    coco.categories[category.at("id").get<int64_t>()] = category.at("name").get<std::string>();
  const Path folder = find_image_folder(path, portable_name(listed.front()));
  std::map<json, CocoFile::Entry> images;
  for (const json& image : listed) {
    CocoFile::Entry entry{folder / portable_name(image)};
    const Extent extent{image.value("height", int64_t{0}), image.value("width", int64_t{0})};
    if (extent.height > 0 && extent.width > 0) entry.truth.extent = extent;
    if (!images.emplace(image.at("id"), std::move(entry)).second)
      fail("two images have the id {}", image["id"].dump());
  }
  for (const auto& [image_id, object] : records) {
    const auto image = images.find(image_id);
    if (image == images.end()) fail("an annotation is for image {}, which it does not list", image_id.dump());
    if (!coco.categories.contains(object.label))
      fail("an annotation has category {}, which it does not list", object.label);
    image->second.truth.objects.push_back(object);
  }
  for (auto& [id, entry] : images) coco.images.push_back(std::move(entry));
  return coco;
}

}  // namespace

std::optional<Path> find_coco_file(const Path& folder) {
  std::set<Path> found;
  for (const Path& place : {folder, folder / "annotations"}) {
    std::error_code error;
    for (const fs::directory_entry& entry : fs::directory_iterator(place, error)) {
      const std::string name = entry.path().filename().string();
      const bool usual = name.ends_with("coco.json") || name == "annotations.json" ||
                         (name.starts_with("instances") && name.ends_with(".json"));
      if (usual && !name.starts_with('.')) found.insert(entry.path());
    }
  }
  if (found.size() > 1) {
    fail("the folder '{}' holds several COCO files, such as '{}': pass one of them", folder.string(),
         found.begin()->string());
  }
  return found.empty() ? std::nullopt : std::optional(*found.begin());
}

CocoFile read_coco(const Path& path) {
  const std::string text = read_text(path);
  const auto refuse = [&](const std::exception& error) {
    return Error(fmt::format("cannot read the COCO file '{}': {}", path.string(), error.what()));
  };
  try {
    return parse_coco(path, text);
  } catch (const json::exception& error) {
    throw refuse(error);
  } catch (const Error& error) {
    throw refuse(error);
  }
}

Truth coco_truth(const CocoFile& coco, const std::vector<size_t>& drawn, const DataOptions& options,
                 const Signature& model) {
  std::set<int64_t> used;
  for (const CocoFile::Entry& image : coco.images) {
    for (const Object& object : image.truth.objects) used.insert(object.label);
  }
  if (used.empty()) return {};
  Truth truth{LabelKind::boxes};
  for (const size_t index : drawn) truth.images.push_back(coco.images[index].truth);

  std::vector<int64_t> ids;
  std::vector<Label> names;
  for (const auto& [id, name] : coco.categories) {
    ids.push_back(id);
    names.push_back(
        {name, fmt::format("category '{}' of '{}'", name, coco.path.string()), used.contains(id)});
  }
  const Classes classes(model, options.classes, Classes::Of::parts);
  if (classes.listed() == 0) {
    truth.category_ids = ids;
    return truth;
  }
  const std::vector<int64_t> indices = classes.of_names(names);
  for (ImageTruth& image : truth.images) {
    for (Object& object : image.objects)
      object.label = indices[std::ranges::lower_bound(ids, object.label) - ids.begin()];
  }
  return truth;
}

}  // namespace planish
