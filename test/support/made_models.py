"""Small ASE scenes with known contents, and assimp as an independent reader."""

import json
import shutil
import subprocess

import numpy as np
import pytest

# A red and blue square on an arm. The arm rises 2 m while it turns a quarter to the left, in two steps.
CRANE = """\
*3DSMAX_ASCIIEXPORT	200
*COMMENT "a { brace and a *STAR"
*SCENE {
	*SCENE_FIRSTFRAME 0
	*SCENE_LASTFRAME 50
	*SCENE_FRAMESPEED 25
	*SCENE_TICKSPERFRAME 192
}
*MATERIAL_LIST {
	*MATERIAL_COUNT 1
	*MATERIAL 0 {
		*MATERIAL_NAME "both"
		*NUMSUBMTLS 2
		*SUBMATERIAL 0 {
			*MATERIAL_NAME "red"
			*MATERIAL_DIFFUSE 1.0000	0.0000	0.0000
		}
		*SUBMATERIAL 1 {
			*MATERIAL_NAME "blue"
			*MATERIAL_DIFFUSE 0.0000	0.0000	1.0000
		}
	}
}
*HELPEROBJECT {
	*NODE_NAME "arm"
	*NODE_TM {
		*NODE_NAME "arm"
		*TM_ROW0 1.0000	0.0000	0.0000
		*TM_ROW1 0.0000	1.0000	0.0000
		*TM_ROW2 0.0000	0.0000	1.0000
		*TM_ROW3 10.0000	0.0000	0.0000
	}
	*TM_ANIMATION {
		*NODE_NAME "arm"
		*CONTROL_POS_TRACK {
			*CONTROL_POS_SAMPLE 0	10.0000	0.0000	0.0000
			*CONTROL_POS_SAMPLE 9600	10.0000	0.0000	2.0000
		}
		*CONTROL_ROT_TRACK {
			*CONTROL_ROT_SAMPLE 0	0.0000	0.0000	0.0000	0.0000
			*CONTROL_ROT_SAMPLE 4800	0.0000	0.0000	-1.0000	0.785398
			*CONTROL_ROT_SAMPLE 9600	0.0000	0.0000	-1.0000	0.785398
		}
	}
}
*GEOMOBJECT {
	*NODE_NAME "plate"
	*NODE_PARENT "arm"
	*NODE_TM {
		*NODE_NAME "plate"
		*TM_ROW0 1.0000	0.0000	0.0000
		*TM_ROW1 0.0000	0.0000	1.0000
		*TM_ROW2 0.0000	-1.0000	0.0000
		*TM_ROW3 12.0000	0.0000	0.0000
	}
	*MESH {
		*MESH_NUMVERTEX 4
		*MESH_NUMFACES 2
		*MESH_VERTEX_LIST {
			*MESH_VERTEX 0	12.0000	0.0000	0.0000
			*MESH_VERTEX 1	13.5000	0.0000	0.0000
			*MESH_VERTEX 2	13.5000	1.0000	0.0000
			*MESH_VERTEX 3	12.0000	1.0000	0.0000
		}
		*MESH_FACE_LIST {
			*MESH_FACE 0: A: 0 B: 1 C: 2 AB: 1 BC: 1 CA: 0	*MESH_SMOOTHING 1,2	*MESH_MTLID 0
			*MESH_FACE 1: A: 0 B: 2 C: 3 AB: 0 BC: 1 CA: 1	*MESH_SMOOTHING 	*MESH_MTLID 1
		}
		*MESH_NUMTVERTEX 3
		*MESH_TVERTLIST {
			*MESH_TVERT 0	0.2500	0.2500	0.0000
			*MESH_TVERT 1	0.7500	0.2500	0.0000
			*MESH_TVERT 2	0.7500	0.7500	0.0000
		}
		*MESH_NUMTVFACES 2
		*MESH_TFACELIST {
			*MESH_TFACE 0	0	1	2
			*MESH_TFACE 1	2	1	0
		}
		*MESH_NORMALS {
			*MESH_FACENORMAL 0	0.0000	1.0000	0.0000
				*MESH_VERTEXNORMAL 0	0.6000	0.8000	0.0000
				*MESH_VERTEXNORMAL 1	0.0000	1.0000	0.0000
				*MESH_VERTEXNORMAL 2	0.0000	1.0000	0.0000
			*MESH_FACENORMAL 1	0.0000	1.0000	0.0000
				*MESH_VERTEXNORMAL 0	0.0000	1.0000	0.0000
				*MESH_VERTEXNORMAL 2	0.0000	1.0000	0.0000
				*MESH_VERTEXNORMAL 3	0.0000	1.0000	0.0000
		}
	}
	*MATERIAL_REF 0
}
"""
CRANE_AT_REST = np.array([[(12, 0, 0), (13.5, 0, 0), (13.5, 1, 0)], [(12, 0, 0), (13.5, 1, 0), (12, 1, 0)]])


def crane_at(seconds):
    """The crane's triangles, worked out from its description."""
    cos, sin = np.cos(seconds * np.pi / 4), np.sin(seconds * np.pi / 4)
    return (CRANE_AT_REST - (10, 0, 0)) @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]]) + (10, 0, seconds)


def triangles_of(nodes, seconds=None):
    surfaces = (surface.transformed(node.world(seconds)) for node in nodes for surface in node.surfaces)
    return np.concatenate([surface.vertices[surface.faces] for surface in surfaces])


def assimp_scene(path, scratch):
    """assimp's reading of a file, as JSON; None where assimp refuses it."""
    if not shutil.which("assimp"):
        pytest.skip("assimp is not installed")
    dump = scratch / "assimp.json"
    done = subprocess.run(["assimp", "export", path, dump, "-fassjson"], capture_output=True, check=False)
    if done.returncode != 0:
        return None
    scene = json.loads(dump.read_bytes().decode("latin-1"), strict=False)
    return None if scene["flags"] & 1 else scene  # "incomplete": it found no mesh, as in big-endian UTF-16


def assimp_triangles(scene):
    """The corners of all triangles in the world, with assimp's Y up turned back to Z up."""

    def walk(node, parent):
        world = parent @ np.reshape(node["transformation"], (4, 4))
        for mesh in (scene["meshes"][number] for number in node.get("meshes", ())):
            yield (np.reshape(mesh["vertices"], (-1, 3)) @ world[:3, :3].T + world[:3, 3])[np.array(mesh["faces"])]
        for child in node.get("children", ()):
            yield from walk(child, world)

    z_up = np.array([[1, 0, 0, 0], [0, 0, -1, 0], [0, 1, 0, 0], [0, 0, 0, 1]])
    return np.concatenate(list(walk(scene["rootnode"], z_up)))
