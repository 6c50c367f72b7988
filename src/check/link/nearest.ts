import { foldersUpFrom } from '../files/repository.js'

/**
 * An index by name, for a repository that may repeat a name in each example or environment. The nearest folder wins.
 */
export class NearestByName<Thing> {
  readonly #under = new Map<string, Set<Thing>>()

  add(name: string, folder: string, thing: Thing): void {
    for (const parent of foldersUpFrom(folder)) {
      const key = `${parent}\0${name}`
      this.#under.set(key, (this.#under.get(key) ?? new Set<Thing>()).add(thing))
    }
  }

  /** Returns the entries of this name whose folders share the longest path with `folder`. */
  allNearest(name: string, folder: string): ReadonlySet<Thing> {
    const parent = foldersUpFrom(folder).find((each) => this.count(name, each) > 0)
    return this.#under.get(`${parent}\0${name}`) ?? new Set()
  }

  /** Returns the nearest entry of this name, or undefined if there is a tie. */
  nearest(name: string, folder: string): Thing | undefined {
    return only(this.allNearest(name, folder))
  }

  onlyUnder(name: string, folder: string): Thing | undefined {
    return only(this.#under.get(`${folder}\0${name}`))
  }

  count(name: string, folder = '.'): number {
    return this.#under.get(`${folder}\0${name}`)?.size ?? 0
  }
}

function only<Thing>(things: ReadonlySet<Thing> | undefined): Thing | undefined {
  return things?.size === 1 ? [...things][0] : undefined
}
