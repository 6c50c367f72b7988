import { posix } from 'node:path'
import type { Tree } from '../../files/tree.js'
import type { Mount } from '../../workload.js'

/** The bind mounts of the repository's own files. Named volumes and absolute paths lead outside the repository. */
export function mountsOf(layers: readonly Tree[], text: (item: Tree) => string | undefined): Mount[] {
  return layers
    .flatMap((layer) => layer.get('volumes').items())
    .flatMap((volume) => {
      const long = [text(volume.get('source')), text(volume.get('target'))]
      const [source, target] = volume.isMap ? long : (text(volume) ?? '').split(':')
      if (!source?.startsWith('.') || !target) return []
      return { source: posix.join(volume.at.file, '..', source).replace(/\/$/, ''), target: posix.resolve('/', target) }
    })
}
