import { posix } from 'node:path'
import { foldersUpFrom, type Repository } from '../../files/repository.js'
import { BUILD_FILES } from '../../readers/spring/build.js'
import { NearestByName } from '../nearest.js'
import { packageIn } from './files.js'

/** A folder, and perhaps a Dockerfile, that an image could be built from. */
export interface ImageSource {
  readonly folder: string
  readonly dockerfile: string | undefined
  /** The stage to build, if that is not the last. */
  readonly target?: string | undefined
}

export const PROJECT_FILES = ['package.json', ...BUILD_FILES]

const DOCKERFILE = /^(?:(?:docker|container)file(?:[._-](.+))?|(.+)[._-](?:docker|container)file)$/i
const NOT_A_DOCKERFILE =
  /\.(dockerignore|md|txt|[cm]?[jt]sx?|json|ya?ml|go|py|rb|rs|java|sh|j2|tpl|tmpl|template|snap|bak)$/i
const NOT_DEPLOYED = /(^|\/)(\.devcontainer|\.github|\.gitpod|tests?|__tests__|e2e|testdata|(__)?fixtures(__)?)[/.]/i
const FOR_DEVELOPMENT = /(^|[._-])(dev|devel|development|local|debug|tests?|e2e|ci|build|builder|lint)($|[._-])/i
const VARIANT = /^(prod|production|release|jvm)$/i
const GENERIC_FOLDER = /(^|\/)(src\/main\/docker|\.?docker|deploy|build|src)$/
const STAGE_NAME = /^[ \t]*FROM[ \t].*[ \t]AS[ \t]+(\S+)/gim
/** These stage names describe a step of a build, and would match many unrelated images. */
const GENERIC_STAGE = /^(app|base|build(er)?|deps|dev(elopment)?|final|prod(uction)?|release|runner|runtime|tests?)$/
/**
 * More sources than this with one name are not variants of one project, and would be slow to compare for every
 * workload.
 */
const MAX_WITH_SAME_NAME = 4

/** Finds Dockerfiles and source folders by name. */
export class ImageSources {
  /** The Dockerfiles that could be deployed, which leaves out those for tests and development. */
  readonly dockerfiles: ImageSource[] = []
  readonly #byName = new NearestByName<ImageSource>()
  readonly #byDockerfile = new NearestByName<ImageSource>()
  readonly #repository: Repository
  #byStage: NearestByName<ImageSource> | undefined

  constructor(repository: Repository) {
    this.#repository = repository
    const sources = new Set<string>()
    const built = new Set<string>()
    const namesOf = (folder: string) => {
      const { name } = packageIn(repository.read(posix.join(folder, 'package.json')))
      return [
        folder === '.' ? repository.name : posix.basename(folder),
        ...(typeof name === 'string' ? [posix.basename(name)] : []),
      ]
    }
    for (const path of repository.paths) {
      const file = posix.basename(path)
      const match = DOCKERFILE.exec(file)
      if ((!match && !PROJECT_FILES.includes(file)) || NOT_DEPLOYED.test(path)) continue
      if (!match) sources.add(posix.dirname(path))
      const suffix = match?.[1] ?? match?.[2] ?? ''
      if (!match || NOT_A_DOCKERFILE.test(file) || FOR_DEVELOPMENT.test(suffix)) continue
      const folder = posix.dirname(path).replace(GENERIC_FOLDER, '') || '.'
      const imageSource = { folder, dockerfile: path }
      const isMain = suffix === '' || VARIANT.test(suffix)
      this.dockerfiles.push(imageSource)
      this.#add(imageSource, isMain ? namesOf(folder) : [suffix, ...namesOf(folder).map((name) => `${name}-${suffix}`)])
      if (isMain) built.add(folder)
    }
    for (const folder of sources) if (!built.has(folder)) this.#add({ folder, dockerfile: undefined }, namesOf(folder))
  }

  /** Finds the source of this name that is nearest to `file`. A tie gives undefined. */
  find(name: string, file: string): { imageSource: ImageSource; unique: boolean } | undefined {
    const found = this.#byName.allNearest(normalName(name), posix.dirname(file))
    if (found.size > MAX_WITH_SAME_NAME) return undefined
    const nearest = [...found]
    // A nearer package.json must not hide the Dockerfile of the same name in a folder above it.
    const [first] = nearest
    if (first && nearest.length === 1 && !first.dockerfile) {
      const above = foldersUpFrom(first.folder)
      const builder = this.#byDockerfile.nearest(normalName(name), first.folder)
      if (builder && above.includes(builder.folder)) nearest.push(builder)
    }
    const withDockerfile = nearest.filter(({ dockerfile }) => dockerfile)
    const best = withDockerfile.length > 0 ? withDockerfile : nearest
    const imageSource = best.find(({ dockerfile }) => /prod[^/]*$/.test(dockerfile ?? '')) ?? best[0]
    if (!imageSource || best.some(({ folder }) => folder !== imageSource.folder)) return undefined
    // The Dockerfile and the code may lie apart, as docker/api/Dockerfile and services/api/package.json do.
    const source = nearest.length === 2 ? nearest.find(({ dockerfile }) => !dockerfile) : undefined
    return {
      imageSource: { ...imageSource, folder: (source ?? imageSource).folder },
      unique: this.#byName.count(normalName(name)) === 1,
    }
  }

  /**
   * Finds the nearest Dockerfile with a stage for this image, as `backend-production` is for `shop-backend`. A tie
   * gives undefined.
   */
  findStage(name: string, file: string): ImageSource | undefined {
    if (!this.#byStage) {
      this.#byStage = new NearestByName()
      for (const imageSource of this.dockerfiles) {
        const text = this.#repository.read(imageSource.dockerfile ?? '', /\bAS\b/i) ?? ''
        for (const [, target = ''] of text.matchAll(STAGE_NAME))
          this.#byStage.add(normalName(target), imageSource.folder, { ...imageSource, target })
      }
    }
    const part = withoutProduct(name)
    const stages = [
      ...(GENERIC_STAGE.test(name) ? [] : [...productionStagesOf(name), name]),
      // One word, such as `proxy`, ends the names of too many images to be evidence by itself.
      ...(GENERIC_STAGE.test(part) ? [] : [...productionStagesOf(part), ...(/[-_]/.test(part) ? [part] : [])]),
    ]
    return stages.map((stage) => this.#byStage?.nearest(normalName(stage), posix.dirname(file))).find(Boolean)
  }

  /** The main Dockerfile of the top folder, unless there are several. */
  get top(): ImageSource | undefined {
    const found = this.find(this.#repository.name, 'Dockerfile')?.imageSource
    return found?.dockerfile && found.folder === '.' ? found : undefined
  }

  /** Returns the Dockerfile at this path, or the folder at this path with its own Dockerfile, if it has one. */
  at(path: string): ImageSource | undefined {
    const repository = this.#repository
    if (repository.has(path)) {
      const folder = posix.dirname(path).replace(GENERIC_FOLDER, '') || '.'
      return DOCKERFILE.test(posix.basename(path)) ? { folder, dockerfile: path } : undefined
    }
    if (path !== '.' && repository.pathsUnder(path).length === 0) return undefined
    const dockerfile = ['Dockerfile', 'Containerfile']
      .map((name) => posix.join(path, name))
      .find((each) => repository.has(each))
    return { folder: path, dockerfile }
  }

  #add(imageSource: ImageSource, names: string[]): void {
    for (const name of names) {
      this.#byName.add(normalName(name), imageSource.folder, imageSource)
      if (imageSource.dockerfile) this.#byDockerfile.add(normalName(name), imageSource.folder, imageSource)
    }
  }
}

const withoutProduct = (image: string) => image.replace(/^[^-_]+[-_]/, '')
const productionStagesOf = (name: string) => [`${name}-production`, `${name}-prod`]
const normalName = (name: string) => name.toLowerCase().replace(/[-_]/g, '')
