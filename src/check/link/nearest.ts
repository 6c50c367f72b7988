import { posix } from 'node:path'

/** Things by name, in a repository that may hold several of one name: one for each chapter, or each environment. */
export class NearestByName<Thing> {
  readonly #under = new Map<string, Set<Thing>>()

  add(name: string, folder: string, thing: Thing): void {
    for (const parent of foldersUpFrom(folder)) {
      const key = `${parent}\0${name}`
      this.#under.set(key, (this.#under.get(key) ?? new Set<Thing>()).add(thing))
    }
  }

  /** The one that shares the longest path with `folder`. Undefined if there is a tie. */
  nearest(name: string, folder: string): Thing | undefined {
    const parent = foldersUpFrom(folder).find((each) => this.count(name, each) > 0)
    return parent === undefined ? undefined : this.onlyUnder(name, parent)
  }

  onlyUnder(name: string, folder: string): Thing | undefined {
    const things = this.#under.get(`${folder}\0${name}`)
    return things?.size === 1 ? [...things][0] : undefined
  }

  count(name: string, folder = '.'): number {
    return this.#under.get(`${folder}\0${name}`)?.size ?? 0
  }
}

export function foldersUpFrom(folder: string): string[] {
  const parent = posix.dirname(folder)
  return parent === folder ? [folder] : [folder, ...foldersUpFrom(parent)]
}
