import { posix } from 'node:path'
import { groupBy } from '../collections.js'
import { stated, unknown } from '../fact.js'
import { foldersUpFrom, type Repository } from '../files/repository.js'
import { type BuildStage, parseDockerfile } from '../readers/dockerfile.js'
import { mayBeProduction } from '../rules/purpose.js'
import type { Workload, WorkloadContainer } from '../workload.js'
import { HandlerSearch } from './handler-search.js'
import { fileInImage, mayCopyProgram, mountedFile } from './images/files.js'
import { imageName, lacksShell } from './images/known.js'
import { type ImageSource, ImageSources, PROJECT_FILES } from './images/lookup.js'
import { SourceComments } from './images/source-comment.js'
import { NearestByName } from './nearest.js'
import { signalPathOf } from './signal-path.js'

interface Link extends ImageSource {
  readonly certain: boolean
  readonly build?: WorkloadContainer['build']
}

/** An app's container whose image could not be linked to a source by any name. */
interface UnmatchedImage {
  readonly container: WorkloadContainer
  readonly workload: Workload
  readonly image: string
}

/** A name with one of these endings, as in billing-service, often stands for the folder without it. */
const ROLE_SUFFIX = /[-_](service|svc|container|task|app)$/

/**
 * Links each container to the source that its image is built from. Returns a workload for each Dockerfile that no
 * container uses.
 */
export function linkImages(workloads: readonly Workload[], repository: Repository): Workload[] {
  const imageSources = new ImageSources(repository)
  const links = findLinks(workloads, imageSources, repository)
  const handlers = new HandlerSearch(repository)
  const parsed = new Map<string, BuildStage[]>()
  function stageOf({ dockerfile, target }: Link): BuildStage | undefined {
    if (!dockerfile) return undefined
    const stages = parsed.get(dockerfile) ?? parseDockerfile(dockerfile, repository.read(dockerfile) ?? '')
    parsed.set(dockerfile, stages)
    return target ? stages.find(({ name }) => name === target.toLowerCase()) : stages.at(-1)
  }

  for (const container of workloads.flatMap(({ containers }) => containers)) {
    const link = links.get(container)
    attach(container, link, link && stageOf(link), repository, handlers)
  }

  const unused = imageSources.dockerfiles.filter(
    ({ dockerfile = '' }) => repository.isTarget(dockerfile) && !parsed.has(dockerfile),
  )
  return unused.flatMap((imageSource): Workload[] => {
    const link = { ...imageSource, certain: true }
    const stage = stageOf(link)
    if (!stage?.entrypoint && !stage?.cmd) return []
    const { at } = stage
    const container: WorkloadContainer = { name: at.file, at, role: 'app', image: undefined, env: new Map() }
    attach(container, link, stage, repository)
    const grace = unknown('no workload was found to use this image')
    return [
      {
        name: at.file,
        kind: 'Dockerfile',
        platform: 'image',
        at,
        grace,
        job: false,
        containers: [container],
        sidecars: [],
        misplaced: [],
      },
    ]
  })
}

/** Finds each container's source: by Compose's `build`, then by a comment, then by a name, and last by elimination. */
function findLinks(
  workloads: readonly Workload[],
  imageSources: ImageSources,
  repository: Repository,
): Map<WorkloadContainer, Link> {
  const comments = new SourceComments(repository, imageSources)
  const links = new Map<WorkloadContainer, Link>()
  const builtAs = new Map<string, Link>()
  const tagOf = ({ image, at }: WorkloadContainer) => `${at.file} ${image}`
  const builtElsewhere = new NearestByName<Link>()
  for (const workload of workloads) {
    for (const container of workload.containers) {
      const { build, image, at } = container
      if (!build) continue
      const link = { folder: build.context, dockerfile: build.dockerfile, target: build.target, build, certain: true }
      links.set(container, link)
      if (!image) continue
      builtAs.set(tagOf(container), link)
      // CI may build the image of this name in another way, so for other files the link is a guess.
      if (mayBeProduction(workload))
        builtElsewhere.add(imageName(image).name, posix.dirname(at.file), { ...link, certain: false })
    }
  }

  const unmatched: UnmatchedImage[] = []
  for (const workload of workloads) {
    for (const [index, container] of workload.containers.entries()) {
      const { name, isPublic } = imageName(container.image ?? '')
      if (container.build) continue
      const { file } = container.at
      const isMain = container.role === 'app' && index === 0
      const names = isMain ? [workload.name, container.name] : []
      const named = comments.at(container.at) ?? (isMain ? comments.at(workload.at) : undefined)
      if (isPublic && !named) continue
      const link = named
        ? { ...named, certain: true }
        : (builtAs.get(tagOf(container)) ??
          linkByName(name, names, file, imageSources) ??
          builtElsewhere.nearest(name, posix.dirname(file)))
      // A unit runs no image, so only the source is linked.
      const isUnit = workload.platform === 'systemd'
      if (link) links.set(container, isUnit ? { ...link, dockerfile: undefined } : link)
      else if (!isUnit && container.role === 'app' && !isThirdPartyImage(container, workload, repository))
        unmatched.push({ container, workload, image: name })
    }
  }

  const { dockerfiles } = imageSources
  const main = dockerfiles.length === 1 ? dockerfiles[0] : imageSources.top
  const users = [...links].filter(([, { dockerfile }]) => dockerfile === main?.dockerfile)
  // A Dockerfile that Compose builds may also be run by another platform.
  const open = unmatched.filter(({ workload }) =>
    users.every(([{ build }]) => build && workload.platform !== 'compose'),
  )
  if (main) {
    const isOnly = dockerfiles.length === 1 && users.length === 0
    for (const { container } of usersOfOwnImage(open, isOnly)) links.set(container, { ...main, certain: false })
  }

  // ECS mostly runs a team's own images, so the only unlinked Dockerfile is taken to build the only unlinked image.
  const onEcs = workloads.filter(({ platform }) => platform === 'ecs').flatMap(({ containers }) => containers)
  const taken = new Set(onEcs.map((container) => links.get(container)?.dockerfile))
  const [spare, another] = dockerfiles.filter(({ dockerfile }) => !taken.has(dockerfile))
  const left = unmatched.filter(({ container, workload }) => workload.platform === 'ecs' && !links.has(container))
  if (spare && !another && new Set(left.map(({ container }) => container.image ?? container)).size === 1)
    for (const { container } of left) links.set(container, { ...spare, certain: false })
  return links
}

/**
 * Picks the containers that likely run the repository's own image. That is the image which the most workloads share, as
 * a server and its worker do, or else the only image if there is a single, unused Dockerfile.
 */
function usersOfOwnImage(unmatched: readonly UnmatchedImage[], isOnlyDockerfile: boolean): readonly UnmatchedImage[] {
  const byImage = [...groupBy(unmatched, ({ image }) => image).values()]
  if (isOnlyDockerfile && byImage.length === 1) return unmatched
  const countOf = (users: readonly UnmatchedImage[] = []) => new Set(users.map(({ workload }) => workload.name)).size
  const [shared = [], runnerUp] = byImage.toSorted((a, b) => countOf(b) - countOf(a))
  return countOf(shared) > Math.max(countOf(runnerUp), 1) ? shared : []
}

/** The image's name is the best evidence, and the container's and the workload's `names` come next. */
function linkByName(
  image: string,
  names: readonly string[],
  file: string,
  imageSources: ImageSources,
): Link | undefined {
  const find = (list: readonly string[]) => list.map((name) => imageSources.find(name, file)).find(Boolean)
  const byImage = find([image])
  const found = byImage ?? find(names)
  if (found) return { ...found.imageSource, certain: found.unique && (found === byImage || !/^[\w.-]+$/.test(image)) }
  const guess =
    imageSources.findStage(image, file) ??
    find([image, ...names].map((name) => name.replace(ROLE_SUFFIX, '')))?.imageSource
  return guess && { ...guess, certain: false }
}

/**
 * Compose files mostly build their own images, so an image from an unrelated account is taken to be a third party's.
 */
function isThirdPartyImage({ image = '' }: WorkloadContainer, { platform }: Workload, repository: Repository): boolean {
  const path = image.toLowerCase().replace(/[:@][^/]*$/, '')
  return (
    platform === 'compose' && path.includes('/') && !path.includes('$') && !path.includes(repository.name.toLowerCase())
  )
}

/**
 * Gives a container what its source shows: the project folder, the image's variables and command, and the signal path.
 */
function attach(
  container: WorkloadContainer,
  link: Link | undefined,
  stage: BuildStage | undefined,
  repository: Repository,
  handlers?: HandlerSearch,
): void {
  const contexts = link?.build
    ? [link.build.context]
    : [...foldersUpFrom(posix.dirname(link?.dockerfile ?? '.')), link?.folder ?? '.']
  const readFile = (path: string) =>
    mountedFile(path, container.workdir ?? stage?.workdir, container, repository) ??
    (stage && fileInImage(path, stage, contexts, repository))
  if (link) {
    const home = posix.dirname(link.dockerfile || posix.join(link.folder, 'Dockerfile'))
    const copied = readFile('./package.json')?.at.file
    const folders = [home === link.folder ? undefined : home, copied && posix.dirname(copied), link.folder]
    const folder = folders.find((each) => each && PROJECT_FILES.some((name) => repository.has(posix.join(each, name))))
    container.project = { folder: folder ?? link.folder, certain: link.certain }
  }
  if (stage) {
    container.built = { base: stage.base, at: stage.at, readFile }
    container.withoutImage = { env: container.env, stopSignal: container.stopSignal }
    container.env = new Map([...stage.env, ...container.env])
    container.stopSignal ??= stage.stopSignal
  }
  const given = (words: WorkloadContainer['args']) =>
    words && { words: words.value ?? [], at: words.at ?? container.at }
  container.command = {
    entrypoint: given(container.entrypoint) ?? stage?.entrypoint,
    args: given(container.args) ?? (container.entrypoint ? undefined : stage?.cmd),
  }
  const { preStop, preStopProgram, project } = container
  if (preStopProgram && stage && link?.certain && lacksShell(stage.base) && !mayCopyProgram(preStopProgram, stage)) {
    container.preStop = stated(0, preStop?.at ?? container.at)
    container.preStopFails = true
  }
  const lacksHandler = (words: readonly string[]) => !!project?.certain && !!handlers?.areMissing(words, project.folder)
  const path = signalPathOf(container, stage, { readFile, lacksHandler })
  if (path) container.signalPath = path
}
