// Where NVIDIA's libraries may be, best first.

import { existsSync, readdirSync } from "node:fs";
import { homedir } from "node:os";
import { delimiter, dirname, isAbsolute, join } from "node:path";

const listed = (path = ""): string[] => path.split(delimiter).filter(Boolean);

function childrenOf(folder: string, pattern: RegExp): string[] {
  try {
    const names = readdirSync(folder).filter((name) => pattern.test(name));
    return names.sort((a, b) => b.localeCompare(a, "en", { numeric: true })).map((name) => join(folder, name));
  } catch {
    return [];
  }
}

/** Python's folders of packages: those of the active environment, of each Python on the path, the user's and the system's. */
function packageFolders(): string[] {
  const { PYTHONPATH, VIRTUAL_ENV, CONDA_PREFIX, PATH, PYTHONUSERBASE } = process.env;
  const onPath = listed(PATH).filter((folder) => existsSync(join(folder, "python3")));
  const user = PYTHONUSERBASE || join(homedir(), ".local");
  const prefixes = [VIRTUAL_ENV, CONDA_PREFIX, ...onPath.map((folder) => dirname(folder)), user, "/usr/local", "/usr"];
  const installed = prefixes
    .flatMap((prefix) => (prefix ? [join(prefix, "lib"), join(prefix, "lib64")] : []))
    .flatMap((folder) => childrenOf(folder, /^python3/))
    .flatMap((folder) => childrenOf(folder, /^(site|dist)-packages$/));
  // To load a library is to run it, so none is taken from wherever the command happens to start.
  return [...new Set([...listed(PYTHONPATH), ...installed])].filter((folder) => isAbsolute(folder));
}

/** The wheels of CUDA 13 share a folder, and those of CUDA 12 have one each. */
export const wheelFolders = (): string[] =>
  packageFolders()
    .flatMap((folder) => childrenOf(join(folder, "nvidia"), /^(cu13|cuda_nvrtc|cublas)$/))
    .map((folder) => join(folder, "lib"));

/** The folders in `searchPath`, then the system's search path, then the toolkit's usual homes, then `last`. */
export function candidates(files: readonly string[], searchPath: string, last: readonly string[] = []): string[] {
  const inFolders = (folders: readonly string[]): string[] =>
    folders.flatMap((folder) => files.map((file) => join(folder, file))).filter((path) => existsSync(path));
  const { CUDA_HOME, CUDA_PATH, CONDA_PREFIX } = process.env;
  const homes = [CUDA_HOME, CUDA_PATH, CONDA_PREFIX, "/usr/local/cuda"].flatMap((home) =>
    home ? [join(home, "lib64"), join(home, "lib")] : [],
  );
  return [...inFolders(listed(searchPath)), ...files, ...inFolders([...homes, ...last])];
}
