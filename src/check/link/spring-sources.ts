import { posix } from 'node:path'
import type { Repository } from '../files/repository.js'
import { type SpringProject, springProjects } from '../readers/spring/projects.js'
import type { Workload, WorkloadContainer } from '../workload.js'
import { imageName, isDataStore } from './images/known.js'
import { NearestByName } from './nearest.js'

const ANY = '*'
const JAVA_PROGRAM = /^(java|mvnw?|gradlew?)$|\.[jw]ar$/
/** These words are too common, as part of a longer name, to tell one service from another. */
const GENERIC = /^(app|application|api|backend|server|service|web|worker)$/

interface SpringSource {
  readonly project: SpringProject
  readonly certain: boolean
}

/** Whether the container's variables, probes, arguments or mounted files show that it runs a Spring app. */
export function showsSpring(container: WorkloadContainer): boolean {
  // A database often shares an env_file or a ConfigMap with the Spring app that connects to it.
  const base = container.project?.certain ? container.built?.base : undefined
  if (isDataStore(base ?? container.image ?? '')) return false
  return (
    [...container.env.keys()].some((name) => /^spring[_.]|^SERVER_SHUTDOWN$/i.test(name)) ||
    [container.readiness, container.liveness].some((probe) => probe?.path?.includes('/actuator/')) ||
    [container.entrypoint, container.args].some((words) => words?.value?.some((word) => /-[-D]spring\./.test(word))) ||
    (container.configFiles ?? []).some(({ name }) => /^application(-.+)?\.(ya?ml|properties)$/.test(name))
  )
}

/** Finds the Spring project that a container runs. */
export class SpringSources {
  readonly #byFolder = new Map<string, SpringProject>()
  readonly #byName = new NearestByName<SpringProject>()

  constructor(repository: Repository) {
    for (const project of springProjects(repository)) {
      this.#byFolder.set(project.folder, project)
      for (const name of [ANY, ...project.names]) this.#byName.add(normalName(name), project.folder, project)
    }
  }

  of(workload: Workload, container: WorkloadContainer): SpringSource | undefined {
    const built = container.project
    const last = container.signalPath?.at(-1)
    const runsJava = container.signalPath?.some((hop) => JAVA_PROGRAM.test(hop.program)) ?? false
    const { name: written, isPublic } = imageName(container.image ?? '')
    const image = normalName(written)
    const evident = runsJava || showsSpring(container)
    if (isPublic && !container.build && !runsJava) return undefined
    const own = built && this.#byFolder.get(built.folder)
    if (own)
      return {
        project: own,
        certain: built.certain || (own.names.map(normalName).includes(image) && this.#byName.count(image) === 1),
      }
    if (!evident && (container.role === 'sidecar' || last?.kind === 'app')) return undefined

    // A build's context may be the root of many modules, or hold only a Dockerfile.
    const within = built && this.#byName.count(ANY, built.folder) > 0 ? built.folder : undefined
    if (container.build && !within && !evident) return undefined
    const find = (name: string) =>
      within ? this.#byName.onlyUnder(name, within) : this.#byName.nearest(name, posix.dirname(workload.at.file))
    const isMain = container === workload.containers[0]
    const given = container.env.get('SPRING_APPLICATION_NAME')?.value
    const names = [image, container.name, isMain ? workload.name : '', given ?? ''].filter(Boolean).map(normalName)
    for (const name of names) {
      const project = find(name)
      if (!project) continue
      const imageAgrees = image === '' || image === '$' || image.includes(name)
      return { project, certain: imageAgrees && this.#byName.count(name, within) === 1 }
    }
    if (!evident) return undefined
    // The image's folder may name the project, as in registry/shop/server where the repository's only application is
    // shop.
    const owner =
      this.#byName.count(ANY) === 1
        ? normalName(container.image ?? '')
            .split('/')
            .slice(-2, -1)
        : []
    const loose = [...shortened(image), ...owner, ...(within ? [ANY] : [])]
    const project = loose.map(find).find(Boolean)
    return project && { project, certain: false }
  }
}

const normalName = (name: string) => name.toLowerCase().replaceAll('_', '-')

/** Lists the name and each shorter form that drops leading words, longest first. */
function shortened(name: string): string[] {
  const words = name.split('-').slice(-8)
  return words.map((_, start) => words.slice(start).join('-')).filter((each) => !GENERIC.test(each))
}
