import { posix } from 'node:path'

/** From the folder itself to the root. */
export function foldersUpFrom(folder: string): string[] {
  const parent = posix.dirname(folder)
  return parent === folder ? [folder] : [folder, ...foldersUpFrom(parent)]
}
