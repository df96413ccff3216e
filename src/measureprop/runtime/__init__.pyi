from .settings import Runtime as Runtime
