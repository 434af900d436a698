import json

import numpy as np
import pytest
import shapely

from terrain_recon.driving.geojson import read_zones
from terrain_recon.driving.routes import parse_points, read_polygon, read_route
from terrain_recon.errors import InputError

UTM = "EPSG:32632"
RING = [[1, 2], [5, 2], [5, 4], [1, 4], [1, 2]]
POLYGON = {"type": "Polygon", "coordinates": [RING]}
FEATURE = {"type": "Feature", "properties": {"Name": "Teich // süd"}, "geometry": POLYGON}


def collection(*geometries, crs=None):
    features = [{"type": "Feature", "properties": None, "geometry": geometry} for geometry in geometries]
    named = {"crs": {"type": "name", "properties": {"name": crs}}} if crs else {}
    return json.dumps({"type": "FeatureCollection", **named, "features": features})


def saved(folder, content, name="зоны 1.geojson"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


FORMS = {
    "bare geometry": json.dumps(POLYGON),
    "feature with a BOM and CRLF": json.dumps(FEATURE, indent=1).replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": json.dumps(FEATURE, ensure_ascii=False).encode("utf-16"),
    "Windows-1252": json.dumps(FEATURE, ensure_ascii=False).encode("cp1252"),
    "QGIS": collection(None, {"type": "MultiPolygon", "coordinates": [[[[*xy, 0.0] for xy in RING]]]}, crs="EPSG:4326"),
    "unclosed and clockwise": collection({"type": "polygon", "coordinates": [RING[:0:-1]]}),
    "a level of brackets short": collection({"type": "Polygon", "coordinates": RING}),
    "geometry collection": collection({"type": "GeometryCollection", "geometries": [POLYGON]}),
    "list of features": json.dumps([FEATURE]),
    "text sequence": f"\x1e{json.dumps(FEATURE)}\n",
    "comments and trailing commas": '// pond\n{"type": "Polygon", /* x, y */ "coordinates": [%s,], // end\n}' % RING,  # noqa: UP031
}


@pytest.mark.parametrize("form", FORMS)
def test_geojson_is_read_however_it_was_saved(tmp_path, form):
    (zone,) = read_zones(saved(tmp_path, FORMS[form]), None)
    assert zone.shape.equals(shapely.box(1, 2, 5, 4))
    assert zone.name in ("'Teich // süd'", "1")


def test_holes_lines_and_points_are_kept(tmp_path):
    holed = {"type": "Polygon", "coordinates": [RING, [[2, 2.5], [3, 2.5], [3, 3.5], [2, 3.5]]]}
    others = {"type": "LineString", "coordinates": RING[:2]}, {"type": "MultiPoint", "coordinates": RING[:1]}
    zones = read_zones(saved(tmp_path, collection(holed, *others)), None)
    assert [(zone.shape.geom_type, zone.shape.area) for zone in zones] == [
        ("Polygon", 7),
        ("LineString", 0),
        ("Point", 0),
    ]


@pytest.mark.parametrize(
    ("point", "crs"),
    [
        ([9, 45], None),
        ([9, 45], "urn:ogc:def:crs:OGC:1.3:CRS84"),
        ([9, 45], "urn:ogc:def:crs:EPSG::4326"),
        ([1001875.417, 5621521.486], "urn:ogc:def:crs:EPSG::3857"),
        ([500000, 4982950.4], "urn:ogc:def:crs:EPSG::32632"),
        ([500000, 4982950.4], None),
    ],
)
def test_coordinates_reach_a_georeferenced_maps_own_crs(tmp_path, point, crs):
    (zone,) = read_zones(saved(tmp_path, collection({"type": "Point", "coordinates": point}, crs=crs)), UTM)
    assert zone.shape.distance(shapely.Point(500000, 4982950.4)) < 0.01


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "is empty"),
        ('{\n"type": Polygon}', "Line 2 .* not valid JSON"),
        ('{"name": "x"}', "not GeoJSON"),
        ("[" * 100_000, "not GeoJSON"),
        (
            collection({"type": "Polygon", "coordinates": [[[9, 45], [9.1, 45.1], [9.1, 45], [9, 45.1]]]}),
            "crosses itself",
        ),
        (collection({"type": "Point", "coordinates": [35, 139]}), "longitude first"),
        (collection(POLYGON, crs="EPSG:0"), "unknown CRS"),
    ],
    ids=range(7),
)
def test_unusable_geojson_is_refused_with_the_reason(tmp_path, text, words):
    with pytest.raises(InputError, match=words):
        read_zones(saved(tmp_path, text), UTM)


@pytest.mark.parametrize(
    "text",
    [
        "1,2 -3.5,4",
        " 1, 2  -3.5 , 4 ",
        "1,2;-3.5,4",
        "1,2; -3.5,4;",
        "(1, 2), (-3.5, 4)",
        "[[1,2],[-3.5,4]]",
        "1,2, -3.5,4",
    ],
)
def test_points_are_read_as_people_type_them(text):
    assert parse_points(text).tolist() == [[1, 2], [-3.5, 4]]


@pytest.mark.parametrize("text", ["", "1 2 3 4", "1,2 3", "1,2 a,b", "1,5,2,5 3,5,4,5", "1,2 nan,3", "1,2 3,4,5"])
def test_what_is_not_points_is_refused(text):
    with pytest.raises(InputError, match="x,y x,y"):
        parse_points(text)


@pytest.mark.parametrize(
    "text",
    [
        "1.5,2\n3,-4.5\n",
        "Route,\n,\n1.5,2\n3,-4.5\n",
        ",1.5,,2\n,3,,-4.5\n",
        "\ufeff# waypoints\r\n1.5 2\r\n\r\n3 -4.5  # the gate\r\n",
        'Route 7\n\nname;Y (m);X (m)\n"start";2;1,5\n;;\nend;-4,5;3\n',
        'x,y\n"1,5",2\n3,"-4,5"',
        "0 1.5 2 0 0 0 0 1\n1 3 -4.5 0 0 0 0 1\n",
        json.dumps({"type": "LineString", "coordinates": [[1.5, 2], [3, -4.5]]}),
    ],
)
def test_a_path_is_read_from_tables_tum_and_geojson(tmp_path, text):
    assert read_route(str(saved(tmp_path, text, "путь 1.txt")), None).positions.tolist() == [[1.5, 2], [3, -4.5]]


def test_named_columns_give_headings_and_geographic_positions(tmp_path):
    path = str(saved(tmp_path, "lat,lon,yaw (deg)\n45,9,90\n", "path.csv"))
    route = read_route(path, UTM)
    np.testing.assert_allclose([*route.positions[0], *route.headings], [500000, 4982950.4, np.pi / 2], atol=0.01)
    with pytest.raises(InputError, match="not georeferenced"):
        read_route(path, None)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("x,y\n1,2\n3,oops\n", "Line 3"),
        ("1,2\n3,5,4,5\n", "Line 2"),
        ("n/a,2\n3,4\n", "Line 1"),
        ("name,x,y\na,1,2\nTotal,1,2\n", "totals"),
        ("#DIV/0!,2\n3,4\n", "Line 1"),
        ("x,y\n", "no points"),
        ("1,250;2.5\n", "x is '1,250'"),
    ],
)
def test_a_bad_row_of_a_path_is_named(tmp_path, text, words):
    with pytest.raises(InputError, match=words):
        read_route(str(saved(tmp_path, text, "path.csv")), None)


def test_a_polygon_file_that_is_missing_is_named():
    with pytest.raises(InputError, match=r"no file site\.geojson"):
        read_polygon("site.geojson", None)


@pytest.mark.parametrize(
    "text",
    [
        "x_vel,y_vel,x,y\n0,0,1.5,2\n0,0,3,-4.5\n",
        "time,pos_x,pos_y\n0,1.5,2\n1,3,-4.5\n",
        "%time,field.pose.position.x,field.pose.position.y\n0,1.5,2\n1,3,-4.5\n",
        "x (mm) y (mm)\n1500 2000\n3000 -4500\n",
        "name,x,y\n,m,m\nstart,1.5,2\nend,3,-4.5\n",
    ],
)
def test_a_paths_columns_are_taken_by_their_whole_names(tmp_path, text):
    assert read_route(str(saved(tmp_path, text, "path.csv")), None).positions.tolist() == [[1.5, 2], [3, -4.5]]


@pytest.mark.parametrize(
    ("header", "words"),
    [("time,x_vel,y_vel", "`x y` or `lon lat`"), ("a,b,c", "`x y` or `lon lat`"), ("x,y,heading", "`yaw_deg`")],
)
def test_a_paths_unknown_columns_are_refused_with_the_names_wanted(tmp_path, header, words):
    with pytest.raises(InputError, match=words):
        read_route(str(saved(tmp_path, f"{header}\n1,2,3\n4,5,6\n", "path.csv")), None)


@pytest.mark.parametrize(
    ("name", "north", "east"),
    [("heading", np.pi / 2, 0), ("heading", 90, 0), ("heading", 0, 90), ("Bearing (deg)", 360, 90)],
)
def test_a_heading_column_is_read_in_the_convention_that_follows_the_points(tmp_path, name, north, east):
    text = f"x,y,{name}\n0,0,{north}\n0,5,{east}\n5,5,{east}\n4,5,{east}\n"  # at last it backs up
    headings = read_route(str(saved(tmp_path, text, "path.csv")), None).headings
    np.testing.assert_allclose(np.exp(1j * headings), [1j, 1, 1, 1], atol=1e-9)
